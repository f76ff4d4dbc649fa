// The sums that one warp owns: how a step of K is added to them, and how they reach D.
#pragma once

#include "kernels/common/block_tile.cuh"
#include "kernels/epilogue/column_store.cuh"
#include "kernels/sm80/mma/direct_store.cuh"
#include "kernels/sm80/mma/fragment.cuh"
#include "layout/mma_fragment.h"

namespace mygemm::mma {

template <class Config>
class WarpTile {
  using Element = typename Config::Element;
  using Sum = Accumulator<Element>;
  static constexpr int kCols = Config::kWarpN;
  static constexpr int kFragmentsA = Config::kWarpM / layout::kFragmentExtent;
  static constexpr int kFragmentsB = kCols / layout::kFragmentExtent;
  static constexpr int kInstructions = kCols / layout::kSumCols;  ///< Side by side.

 public:
  /// Shared memory through which a warp turns 16 rows of scattered sums into runs.
  using Strip = Sum[layout::kFragmentExtent * layout::strip_pitch(kCols)];

  static MYGEMM_DEVICE int warp() { return static_cast<int>(threadIdx.x / kWarpSize); }
  static MYGEMM_DEVICE int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }
  static MYGEMM_DEVICE int row() { return warp() / (Config::kTileN / kCols) * Config::kWarpM; }
  static MYGEMM_DEVICE int col() { return warp() % (Config::kTileN / kCols) * kCols; }

  /// Loads the fragments of the first step. `read(fragment, index)` loads one.
  template <class ReadA, class ReadB>
  MYGEMM_DEVICE void load(const ReadA& read_a, const ReadB& read_b) {
#pragma unroll
    for (int i = 0; i < kFragmentsA; ++i) read_a(a_[i], i);
#pragma unroll
    for (int j = 0; j < kFragmentsB; ++j) read_b(b_[0][j], j);
  }

  /// Multiplies the fragments of `step` while it loads those of the next. B is needed throughout,
  /// so it has two sets of registers; a fragment of A is replaced as soon as its row is done.
  template <class ReadA, class ReadB>
  MYGEMM_DEVICE void multiply_and_load(int step, const ReadA& read_a, const ReadB& read_b) {
    auto& b = b_[step % 2];
#pragma unroll
    for (int j = 0; j < kFragmentsB; ++j) {
      read_b(b_[(step + 1) % 2][j], j);
      round_fragment<Element>(b[j]);
    }
#pragma unroll
    for (int i = 0; i < kFragmentsA; ++i) {
      round_fragment<Element>(a_[i]);
#pragma unroll
      for (int turn = 0; turn < kInstructions; ++turn) {
        // Back and forth, so that each instruction shares an operand with the one before.
        const int j = i % 2 == 0 ? turn : kInstructions - 1 - turn;
        multiply<Element>(sums_[i][j], a_[i], b[j / 2] + j % 2 * 2);
      }
      read_a(a_[i], i);
    }
  }

  /// For a block that can_store_directly.
  MYGEMM_DEVICE void store_directly(const LinearEpilogue<Element>& epilogue,
                                    const BlockTile& block) const {
    const std::int64_t origin =
        epilogue.d_strides.offset(block.d_entry, block.row + row(), block.col + col());
    if constexpr (kIs16BitFloat<Element>) {
      if (!epilogue.wide_d()) {
        return store_rows(static_cast<Element*>(epilogue.d) + origin, sums_, lane(), epilogue);
      }
    }
    store_rows(static_cast<Sum*>(epilogue.d) + origin, sums_, lane(), epilogue);
  }

  /// For any block. The loop is not unrolled, to keep the code small. Registers cannot be indexed
  /// at run time, so it always stores the top 16 rows and then moves the others up.
  MYGEMM_DEVICE void store(const TileArguments<Element>& arguments, const BlockTile& block,
                           Strip& strip) {
#pragma unroll 1
    for (int rows = 0; rows < Config::kWarpM; rows += layout::kFragmentExtent) {
      fill(strip, arguments);
      __syncwarp();  // Lanes read what others wrote,
      const int first_row = block.row + row() + rows;
      if (kGainsByColumns<Element> && arguments.stores_by_columns) {
#pragma unroll 1
        for (int across = lane(); across < kCols; across += kWarpSize) {
          store_column<layout::kFragmentExtent>(
              arguments.epilogue, block.d_entry, first_row, block.col + col() + across,
              [&](int down) { return strip[index(down, across)]; });
        }
      } else {
        drain(strip, arguments.epilogue, block.d_entry, first_row, block.col + col());
      }
      __syncwarp();  // and finish before it is overwritten.
#pragma unroll
      for (int i = 1; i < kFragmentsA; ++i) {
#pragma unroll
        for (int j = 0; j < kInstructions; ++j) {
#pragma unroll
          for (int s = 0; s < 4; ++s) sums_[i - 1][j][s] = sums_[i][j][s];
        }
      }
    }
  }

 private:
  static MYGEMM_DEVICE int index(int row, int col) {
    return layout::strip_index(row, col, kCols, sizeof(Sum));
  }

  MYGEMM_DEVICE void fill(Strip& strip, const TileArguments<Element>& arguments) const {
#pragma unroll
    for (int j = 0; j < kInstructions; ++j) {
#pragma unroll
      for (int s = 0; s < 4; s += 2) {
        const int row = layout::sum_row(lane(), s);
        const int col = j * layout::kSumCols + layout::sum_col(lane(), s);
        if constexpr (sizeof(Element) == 1) {
          const auto mn = [](const Source<Element>& source, int seen_as) {
            return source.view.k_major ? seen_as : layout::interleaved_line(seen_as);
          };
          strip[index(mn(arguments.a, row), mn(arguments.b, col))] = sums_[0][j][s];
          strip[index(mn(arguments.a, row), mn(arguments.b, col + 1))] = sums_[0][j][s + 1];
        } else {
          *reinterpret_cast<Vector<Sum, 2>*>(&strip[index(row, col)]) = {
              {sums_[0][j][s], sums_[0][j][s + 1]}};
        }
      }
    }
  }

  static MYGEMM_DEVICE void drain(const Strip& strip, const LinearEpilogue<Element>& epilogue,
                                  std::int64_t entry, int first_row, int first_col) {
    constexpr int kChunk = kVectorBytes / sizeof(Sum);
    constexpr int kRun = smaller(Config::kWidth, 2 * kChunk);
    constexpr int kPassRows = kWarpSize * kRun / kCols;
    constexpr int kPasses = layout::kFragmentExtent / kPassRows;
    const int row = lane() * kRun / kCols;
    const int col = lane() * kRun % kCols;
    Vector<Sum, kRun> c[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      c[pass] = epilogue.template load_c<kRun>(entry, first_row + row + pass * kPassRows,
                                               first_col + col);
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      Vector<Sum, kRun> run;
#pragma unroll
      for (int i = 0; i < kRun; i += kChunk) {
        const auto chunk = *reinterpret_cast<const Vector<Sum, kChunk>*>(
            &strip[index(row + pass * kPassRows, col + i)]);
#pragma unroll
        for (int s = 0; s < kChunk; ++s) run[i + s] = chunk[s];
      }
      epilogue.store(entry, first_row + row + pass * kPassRows, first_col + col, run, c[pass]);
    }
  }

  Fragment<Element> a_[kFragmentsA];
  Fragment<Element> b_[2][kFragmentsB];
  Sum sums_[kFragmentsA][kInstructions][4] = {};
};

}  // namespace mygemm::mma
