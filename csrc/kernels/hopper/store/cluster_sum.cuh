// Adds up the slices of a K that a cluster has split, and stores the tile.
//
// The tile is dealt out among the blocks in squares of 16 x 16. Each warp sends its squares from
// registers to their owners' inboxes, and each block then adds what it has received, in the order
// of the slices. The network between SMs carries only about 18 bytes a cycle to each, however it is
// used, so for a large tile the time is that of the bytes. Sending rather than fetching makes it
// start soonest, and lets a block exit without waiting for the others.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "kernels/hopper/store/output.cuh"
#include "ptx/cluster.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

template <class Output>
class ClusterSum {
 public:
  using Tile = typename Output::Tile;

  MYGEMM_DEVICE ClusterSum(const Output& output, int rank)
      : output_(output),
        setup_(output.setup),
        slice_(setup_.jobs.slice_of(rank)),
        first_rank_(rank - slice_ * setup_.jobs.blocks_per_slice()) {}

  /// Called by every consumer warp, for the block's only job.
  MYGEMM_DEVICE void run(const typename Tile::Sums& sums) const {
    const int warp = output_.warp;
    std::uint64_t* const received = output_.shared.received;
    const int squares = static_cast<int>(setup_.by_squares_down.divisor) * kAcross;
    const int owned = setup_.by_splits.divide(squares - slice_ + splits() - 1).quotient;
    // The warps take the block's squares in rounds. Each round has a barrier, so that the first are
    // added while the last are still on their way.
    if (const int left = owned - output_.lane * kWarps; warp == 0 && left > 0) {
      expect(received[output_.lane], smaller(left, kWarps) * (splits() - 1) * kSquareBytes);
    }
    if (setup_.inbox_is_pipeline) {
      // Every block must have finished multiplying. Those reads are over, so there is nothing to
      // release. The other roles count as arrived once they exit, which they do without us.
      cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed);
      cuda::ptx::barrier_cluster_wait();
    }
    send(sums[0]);
    // For the squares that stay here.
    ptx::barrier_sync(kConsumerBarrier, kWarps * kWarpSize);

    with_writer([&](auto write) {
#pragma unroll 1
      for (int round = 0; round * kWarps + warp < owned; ++round) {
        // In warp 0, this also keeps the block from exiting before what is sent to it has arrived.
        while (!cuda::ptx::mbarrier_try_wait_parity(
            cuda::ptx::sem_acquire, cuda::ptx::scope_cluster, &received[round], 0)) {
        }
        finish(round * kWarps + warp, write);
      }
    });
  }

 private:
  using Sum = typename Tile::Sum;
  using Result = typename Output::Result;
  using Quad = Vector<Sum, 4>;
  static_assert(Tile::kRowBlocks == 1);
  static constexpr int kWarps = Tile::kConsumerWarps;
  static constexpr int kAcross = Tile::kN / kSquareSide;
  /// A square is sent as its left and right halves: a quad from each lane, as the sums lie.
  static constexpr int kHalfBytes = kSquareBytes / 2;

  MYGEMM_DEVICE int splits() const { return setup_.jobs.splits; }
  MYGEMM_DEVICE unsigned char* inbox() const {
    return setup_.inbox_is_pipeline ? output_.shared.stages[0].a : output_.shared.staging(0);
  }

  /// Squares are numbered down the columns. So they arrive in about the order of their numbers, and
  /// the warps send to different blocks at any one time.
  MYGEMM_DEVICE void send(const Sum (&sums)[Tile::kN / 2]) const {
    const int down = static_cast<int>(setup_.by_squares_down.divisor);
    if (output_.warp >= down) return;
    unsigned char* first_slot = inbox() + slice_ * kSquareBytes + output_.lane * sizeof(Quad);
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      const auto [slot, owner] = setup_.by_splits.divide(j * down + output_.warp);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        unsigned char* place = first_slot + slot * splits() * kSquareBytes + half * kHalfBytes;
        Quad quad;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          // Stored as they lie, the sums would be tied to aligned registers, each in the bank of
          // the short sum that a promoting loop adds to it. Adding zero makes a copy.
          quad[i] = sums[8 * j + 4 * half + i];
          if constexpr (Tile::kPromotes) quad[i] += 0;
        }
        if (owner == slice_) {
          *reinterpret_cast<Quad*>(place) = quad;
        } else {
          ptx::send_to_peer(place, &output_.shared.received[static_cast<unsigned>(slot) / kWarps],
                            first_rank_ + owner * setup_.jobs.blocks_per_slice(), quad.values);
        }
      }
    }
  }

  /// A lane takes four columns of its two rows: what two neighbouring lanes have sent.
  template <class Writer>
  MYGEMM_DEVICE void finish(int slot, Writer write) const {
    const int quad = output_.lane % 4;
    const auto* sent = reinterpret_cast<const Quad*>(inbox() + slot * splits() * kSquareBytes +
                                                     quad / 2 * kHalfBytes) +
                       output_.lane / 4 * 4 + quad % 2 * 2;
    // An integer sum may wrap.
    const auto plus = [](Sum x, Sum y) {
      return static_cast<Sum>(convert<Accumulator<Sum>>(x) + y);
    };
    Quad left = sent[0];
    Quad right = sent[1];
#pragma unroll 1
    for (int slice = 1; slice < splits(); ++slice) {
      const Quad* next = sent + slice * kSquareBytes / sizeof(Quad);
      const Quad addends[] = {next[0], next[1]};
      left = each(plus, left, addends[0]);
      right = each(plus, right, addends[1]);
    }
    const auto [across, down] = setup_.by_squares_down.divide(slot * splits() + slice_);
    const int col = across * kSquareSide + quad * 4;
    write(Quad{{left[0], left[1], right[0], right[1]}}, output_.row_in(down, 0), col);
    write(Quad{{left[2], left[3], right[2], right[3]}}, output_.row_in(down, 1), col);
  }

  /// Calls `run(write)`, where `write(quad, row, col)` takes a place within the tile or past it.
  ///
  /// The epilogue's own store finds each quad's place and kind anew, in about a hundred
  /// instructions, and a consumer warp has no other warp to hide them under. So the usual outputs
  /// take a short cut to the same bits.
  template <class Loop>
  MYGEMM_DEVICE void with_writer(Loop run) const {
    const auto& e = output_.epilogue;
    const Job& job = output_.job;
    const int cols = output_.cols();
    if constexpr (!Output::Functor::kReadsScales) {
      using Narrow = typename Output::Stored::Narrowest;
      const int rows = output_.rows_from(job.row);
      const std::int64_t origin = e.d_strides.offset(job.output_entry, job.row, job.col);
      const auto run_scaled = [&](auto store) {
        run([&](const Quad& quad, int row, int col) {
          if (row < rows && col < cols)
            store(each([&](Sum sum) { return e.scale(sum); }, quad), row, col);
        });
      };
      const auto run_in_vectors = [&](auto* d) {
        using Value = std::remove_pointer_t<decltype(d)>;
        run_scaled([&](const Vector<Result, 4>& quad, int row, int col) {
          *reinterpret_cast<Vector<Value, 4>*>(d + origin + row * e.d_strides.row + col) =
              convert_each<Value>(quad);
        });
      };
      if (sizeof(Narrow) == 2 && setup_.quads == Quads::narrow_column_major) {
        return run_scaled([&](const Vector<Result, 4>& quad, int row, int col) {
          Narrow* d = static_cast<Narrow*>(e.d) + origin + col * e.d_strides.col + row;
#pragma unroll
          for (int i = 0; i < 4; ++i, d += e.d_strides.col) {
            if (i == 0 || col + i < cols) *d = convert<Narrow>(quad[i]);
          }
        });
      }
      if (sizeof(Narrow) == 2 && setup_.quads == Quads::narrow_vectors)
        return run_in_vectors(static_cast<Narrow*>(e.d));
      if (setup_.quads == Quads::word_vectors) return run_in_vectors(static_cast<Result*>(e.d));
    }
    run([&](const Quad& quad, int row, int col) {
      if (col < cols) e.store(job.output_entry, job.row + row, job.col + col, quad);
    });
  }

  const Output& output_;
  const Setup& setup_;
  int slice_;
  int first_rank_;  ///< Of the block that has slice 0 of this tile.
};

}  // namespace mygemm::hopper
