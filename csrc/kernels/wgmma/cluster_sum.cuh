// Adds up the slices of a K that a cluster has split, and stores the tile.
//
// The tile is dealt out among the blocks in squares of 16 x 16. Each warp sends its squares from
// registers to their owners' inboxes, and each block then adds what it has received, in the order
// of the slices. The network between SMs carries only about 18 bytes a cycle to each, however it is
// used, so for a large tile the time is that of the bytes. Sending rather than fetching makes it
// start soonest, and lets a block exit without waiting for the others.
#pragma once

#include <cuda/ptx>

#include "kernels/wgmma/pipeline.cuh"
#include "kernels/wgmma/quad_writer.cuh"
#include "kernels/wgmma/warp_output.cuh"
#include "ptx/cluster.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::wgmma {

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
    const int rows = smaller(output_.rows_from(output_.job.row), Config::kTileM);
    const int squares = ceil_div(larger(rows, 0), kSquareSide) * kAcross;
    const int owned = by_splits().divide(squares - slice_ + jobs_.splits - 1).quotient;
    if (warp_ == 0 && output_.lane == 0) {
      Pipeline<Config>::expect(shared_.received[0], owned * (jobs_.splits - 1) * kSquareBytes);
    }
    if (inbox_is_ring()) {
      // Every block must have finished multiplying. Those reads are over, so there is nothing to
      // release. The other roles count as arrived once they exit, which they do without us.
      cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed);
      cuda::ptx::barrier_cluster_wait();
    }
    send(sums);
    // For the squares that stay here.
    ptx::barrier_sync(kConsumerBarrier, Config::kConsumerWarps * kWarpSize);

    with_quad_writer(output_, [&](auto write) {
      // This also keeps the block from exiting before what is sent to it has arrived.
      while (!cuda::ptx::mbarrier_try_wait_parity(cuda::ptx::sem_acquire, cuda::ptx::scope_cluster,
                                                  shared_.received, 0)) {
      }
#pragma unroll 1
      for (int slot = warp_; slot < owned; slot += Config::kConsumerWarps) finish(slot, write);
    });
  }

 private:
  static constexpr int kAcross = Config::kTileN / kSquareSide;
  /// A square is sent as its left and right halves: a quad from each lane, as the sums lie.
  static constexpr int kHalfBytes = kSquareBytes / 2;

  MYGEMM_DEVICE const layout::Divisor& by_splits() const {
    return output_.arguments.setup.by_splits;
  }
  MYGEMM_DEVICE bool inbox_is_ring() const { return output_.arguments.setup.inbox_is_ring; }
  MYGEMM_DEVICE unsigned char* inbox() const {
    return inbox_is_ring() ? shared_.stages[0].a : shared_.staging[0];
  }

  /// Squares are numbered along the rows, each row starting one further left, so that the warps
  /// send to different blocks at any one time.
  static MYGEMM_DEVICE int number_of(unsigned row, unsigned col) {
    return static_cast<int>(row * kAcross + (row + col) % kAcross);
  }
  static MYGEMM_DEVICE layout::TilePosition position_of(unsigned number) {
    const unsigned row = number / kAcross;
    return {static_cast<int>(row), static_cast<int>((number - row) % kAcross)};
  }

  MYGEMM_DEVICE void send(const typename Config::Sums& sums) const {
    unsigned char* first_slot = inbox() + slice_ * kSquareBytes + output_.lane * sizeof(Quad);
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) {
      if (output_.rows_from(output_.row(i)) <= 0) break;
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        const auto [slot, owner] = by_splits().divide(
            number_of((output_.tile_row + i * kInstructionRows) / kSquareSide, j));
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          unsigned char* place =
              first_slot + slot * jobs_.splits * kSquareBytes + half * kHalfBytes;
          const float* quad = &sums[i][8 * j + 4 * half];
          if (owner == slice_) {
            *reinterpret_cast<Quad*>(place) = {{quad[0], quad[1], quad[2], quad[3]}};
          } else {
            ptx::send_to_peer(place, shared_.received,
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
    const layout::TilePosition square = position_of(slot * jobs_.splits + slice_);
    const int col = square.col * kSquareSide + quad * 4;
    write(Quad{{left[0], left[1], right[0], right[1]}}, square.row * kSquareSide + row, col);
    write(Quad{{left[2], left[3], right[2], right[3]}}, square.row * kSquareSide + row + 8, col);
  }

  const WarpOutput<Config>& output_;
  const JobList& jobs_;
  typename Config::Shared& shared_;
  int slice_;
  int first_rank_;  ///< Of the block that has slice 0 of this tile.
  int warp_;
};

}  // namespace mygemm::wgmma
