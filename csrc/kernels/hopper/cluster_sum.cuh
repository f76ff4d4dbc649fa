// Adds up the slices of a K that a cluster has split, and stores the tile.
//
// The tile is dealt out among the blocks in squares of 16 x 16. Each warp sends its squares from
// registers to their owners' inboxes, and each block then adds what it has received, in the order
// of the slices. The network between SMs carries only about 18 bytes a cycle to each, however it is
// used, so for a large tile the time is that of the bytes. Sending rather than fetching makes it
// start soonest, and lets a block exit without waiting for the others.
#pragma once

#include <cuda/ptx>

#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/quad_writer.cuh"
#include "kernels/hopper/warp_output.cuh"
#include "ptx/cluster.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

template <class Config>
class ClusterSum {
 public:
  MYGEMM_DEVICE ClusterSum(const Block<Config>& block, const WarpOutput<Config>& output, int warp)
      : output_(output),
        jobs_(block.arguments.setup.jobs),
        shared_(block.pipeline.shared),
        slice_(jobs_.slice_of(block.rank)),
        first_rank_(block.rank - slice_ * jobs_.blocks_per_slice()),
        warp_(warp) {}

  /// Called by every consumer warp, for the block's only job.
  MYGEMM_DEVICE void run(const typename Config::Sums& sums) const {
    const int squares = static_cast<int>(by_down().divisor) * kAcross;
    const int owned = by_splits().divide(squares - slice_ + jobs_.splits - 1).quotient;
    // The warps take the block's squares in rounds. Each round has a barrier, so that the first are
    // added while the last are still on their way.
    if (const int left = owned - output_.lane * kWarps; warp_ == 0 && left > 0) {
      Pipeline<Config>::expect(shared_.received[output_.lane],
                               smaller(left, kWarps) * (jobs_.splits - 1) * kSquareBytes);
    }
    if (inbox_is_ring()) {
      // Every block must have finished multiplying. Those reads are over, so there is nothing to
      // release. The other roles count as arrived once they exit, which they do without us.
      cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed);
      cuda::ptx::barrier_cluster_wait();
    }
    send(sums);
    // For the squares that stay here.
    ptx::barrier_sync(kConsumerBarrier, kWarps * kWarpSize);

    with_quad_writer(output_, [&](auto write) {
#pragma unroll 1
      for (int round = 0; round * kWarps + warp_ < owned; ++round) {
        // In warp 0, this also keeps the block from exiting before what is sent to it has arrived.
        while (!cuda::ptx::mbarrier_try_wait_parity(
            cuda::ptx::sem_acquire, cuda::ptx::scope_cluster, &shared_.received[round], 0)) {
        }
        finish(round * kWarps + warp_, write);
      }
    });
  }

 private:
  static constexpr int kWarps = Config::kConsumerWarps;
  static constexpr int kAcross = Config::kTileN / kSquareSide;
  /// A square is sent as its left and right halves: a quad from each lane, as the sums lie.
  static constexpr int kHalfBytes = kSquareBytes / 2;

  MYGEMM_DEVICE const layout::Divisor& by_splits() const {
    return output_.arguments.setup.by_splits;
  }
  MYGEMM_DEVICE const layout::Divisor& by_down() const {
    return output_.arguments.setup.by_squares_down;
  }
  MYGEMM_DEVICE bool inbox_is_ring() const { return output_.arguments.setup.inbox_is_ring; }
  MYGEMM_DEVICE unsigned char* inbox() const {
    return inbox_is_ring() ? shared_.stages[0].a : shared_.staging[0];
  }

  /// Squares are numbered down the columns. So they arrive in about the order of their numbers, and
  /// the warps send to different blocks at any one time.
  MYGEMM_DEVICE void send(const typename Config::Sums& sums) const {
    const int down = static_cast<int>(by_down().divisor);
    unsigned char* first_slot = inbox() + slice_ * kSquareBytes + output_.lane * sizeof(Quad);
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) {
      const int row = (output_.tile_row + i * kInstructionRows) / kSquareSide;
      if (row >= down) break;
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const auto [slot, owner] = by_splits().divide(j * down + row);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          unsigned char* place =
              first_slot + slot * jobs_.splits * kSquareBytes + half * kHalfBytes;
          const float* quad = &sums[i][8 * j + 4 * half];
          if (owner == slice_) {
            *reinterpret_cast<Quad*>(place) = {{quad[0], quad[1], quad[2], quad[3]}};
          } else {
            ptx::send_to_peer(place, &shared_.received[static_cast<unsigned>(slot) / kWarps],
                              first_rank_ + owner * jobs_.blocks_per_slice(), quad);
          }
        }
      }
    }
  }

  /// A lane takes four columns of two rows, eight apart: what two neighbouring lanes have sent.
  template <class Writer>
  MYGEMM_DEVICE void finish(int slot, Writer write) const {
    const int row = output_.lane / 4;
    const int quad = output_.lane % 4;
    const auto* sent = reinterpret_cast<const Quad*>(inbox() + slot * jobs_.splits * kSquareBytes +
                                                     quad / 2 * kHalfBytes) +
                       row * 4 + quad % 2 * 2;
    Quad left = sent[0];
    Quad right = sent[1];
#pragma unroll 1
    for (int slice = 1; slice < jobs_.splits; ++slice) {
      const Quad* next = sent + slice * kSquareBytes / sizeof(Quad);
      const Quad addends[] = {next[0], next[1]};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        left[i] += addends[0][i];
        right[i] += addends[1][i];
      }
    }
    const auto [across, down] = by_down().divide(slot * jobs_.splits + slice_);
    const int col = across * kSquareSide + quad * 4;
    write(Quad{{left[0], left[1], right[0], right[1]}}, down * kSquareSide + row, col);
    write(Quad{{left[2], left[3], right[2], right[3]}}, down * kSquareSide + row + 8, col);
  }

  const WarpOutput<Config>& output_;
  const JobList& jobs_;
  typename Config::Shared& shared_;
  int slice_;
  int first_rank_;  ///< Of the block that has slice 0 of this tile.
  int warp_;
};

}  // namespace mygemm::hopper
