// What a fused epilogue moves beside C and D: the factors that a backward pass needs, their
// gradients, and a sum for each row of a patch.
//
// A functor may be given a patch in several fragments, from left to right. What it puts out is
// collected here, and leaves with the last.
#pragma once

#include <cstdint>

#include "kernels/hopper/store/staged.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/ldmatrix.cuh"

namespace mygemm::hopper {

/// Brings the gate's and up's values of one patch to the warp's inbox, while the patch before it is
/// being finished. Loaded straight into registers, each instruction would touch eight lines.
template <class Output>
class FactorReader {
 public:
  using Tile = typename Output::Tile;
  using Pairs = typename StagedWriter<Output>::Pairs;

  MYGEMM_DEVICE explicit FactorReader(const Output& output) : output_(output) {}

  /// Before the main loop.
  MYGEMM_DEVICE void start() const {
    ptx::wait_for_previous_kernel();
    request(0, 0);
  }

  /// The store must come to each patch that lies in D, in order.
  MYGEMM_DEVICE void take(int block, int patch, Pairs (&factors)[2]) const {
    const int lane = output_.lane;
    ptx::cp_async_wait<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2 * kSquares; ++i) {
      ptx::ldmatrix(reinterpret_cast<std::uint32_t(&)[4]>(factors[i / kSquares][i % kSquares * 4]),
                    inbox() + staged_offset(lane % kWarpRows, 16 * i + lane / kWarpRows * 8));
    }
    __syncwarp();  // Every lane has read what the next request replaces.
    const bool ends_row = (patch + 1) * kPatchCols >= output_.cols();
    if (!ends_row || block + 1 < Tile::kRowBlocks)
      request(ends_row ? block + 1 : block, ends_row ? 0 : patch + 1);
  }

 private:
  static constexpr int kSquares = kPatchCols / 16;
  static constexpr int kLanesPerRow = kPatchCols / kChunkElements;
  static constexpr int kRowsPerPass = kWarpSize / kLanesPerRow;

  /// It follows all the warps' staging memory, and is laid out like that.
  MYGEMM_DEVICE unsigned char* inbox() const {
    return output_.shared.staging(Tile::kConsumerWarps + output_.warp);
  }

  MYGEMM_DEVICE void request(int block, int patch) const {
    // Nobody would wait for these copies.
    if (output_.rows_from(output_.block_row(block)) <= 0 || output_.cols() <= 0) return;
    const auto& e = output_.epilogue;
    const int own_row = output_.lane / kLanesPerRow;
    const int own_col = output_.lane % kLanesPerRow * kChunkElements;
    const int row = output_.warp_row(block) + own_row;
    const int col = patch * kPatchCols + own_col;
    const int rows = col < output_.cols() ? output_.rows_from(row) : 0;
    const auto* from = e.factors + (2 * e.n * row + (output_.job.col + col));
#pragma unroll
    for (int i = 0; i < kWarpRows; i += kRowsPerPass, from += kRowsPerPass * 2 * e.n) {
      unsigned char* const to = inbox() + staged_offset(own_row + i, own_col);
      ptx::cp_async_16_or_zeros(i < rows, to, from);
      ptx::cp_async_16_or_zeros(i < rows, to + kPatchBytes, from + e.n);
    }
    ptx::cp_async_commit();
  }

  const Output& output_;
};

/// One patch's extras, as a Fragment reaches them. `first` is the index of its first value.
template <class Output>
class Extras {
 public:
  using Element = typename Output::Stored::Narrowest;
  using Pairs = typename StagedWriter<Output>::Pairs;

  MYGEMM_DEVICE Extras(const Output& output, StagedWriter<Output>& staged, int block, int patch)
      : output_(output), staged_(staged), block_(block), patch_(patch) {
    if constexpr (Output::Tile::kReadsFactors) FactorReader(output).take(block, patch, read_);
  }

  template <int kCount>
  MYGEMM_DEVICE Vector<float, kCount> factor(int index, int first) const {
    Vector<float, kCount> values;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = widen<float, Element>(read_[index][(first + i) / 2] >> i % 2 * 16);
    }
    return values;
  }

  template <int kCount>
  MYGEMM_DEVICE void keep(int index, int first, const Vector<float, kCount>& values) {
    if constexpr (Output::Tile::kKeptFactors > 0) {
      if (Output::Functor::kProducts > 1 && !output_.setup.keeps_factors) return;
#pragma unroll
      for (int i = 0; i < kCount; i += 2)
        kept_[index][(first + i) / 2] = round_pair<Element>(values[i], values[i + 1]);
      if (first + kCount == Output::kPatchCount)
        staged_.write_aligned_rows(kept_[index], block_, patch_, 1 + index);
    }
  }

  /// `sums` are those of the lane's own columns.
  MYGEMM_DEVICE void add(int index, bool is_last, const RowPair& sums) {
    sums_ = {{sums_[0] + sums[0], sums_[1] + sums[1]}};
    if (is_last) report(index, across_quad(sums_, [](float x, float y) { return x + y; }));
  }

  /// A warp's values are neighbours in memory.
  MYGEMM_DEVICE void report(int index, const RowPair& values) const {
    const auto& e = output_.epilogue;
    const int half = output_.lane % 2;
    const int row = output_.row(block_, half);
    if (output_.lane % 4 > 1 || output_.rows_from(row) <= 0) return;
    const std::int64_t line =
        index * ceil_div(e.n, kPatchCols) + (output_.job.col / kPatchCols + patch_);
    e.patch_values[line * e.m + row] = half == 0 ? values[0] : values[1];
  }

 private:
  const Output& output_;
  StagedWriter<Output>& staged_;
  int block_;
  int patch_;
  Pairs read_[2];
  Pairs kept_[2];
  RowPair sums_ = {};
};

}  // namespace mygemm::hopper
