// The epilogue for float32 and complex64. It works on pairs of floats that are neighbours in D.
#pragma once

#include "kernels/common/numeric.cuh"
#include "kernels/epilogue/activation.cuh"
#include "kernels/hopper/pieces/config.cuh"
#include "kernels/hopper/pieces/word_writer.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/prepare/split_fp32/range.cuh"
#include "layout/fed_tile.h"
#include "ptx/prefetch.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

template <class Config>
class PairStore {
 public:
  /// Made before the main loop, which then hides the time that C takes to arrive.
  MYGEMM_DEVICE PairStore(const Block<Config>& block, const Job& job, int warp)
      : setup_(block.arguments.setup), output_(block.arguments.output), job_(job), warp_(warp) {
    if (output_.c != nullptr) prefetch_c(ptx::fresh_lane());
  }

  MYGEMM_DEVICE void run(const typename Config::Sums& sums) const {
    const int lane = ptx::fresh_lane();
#pragma unroll 1
    for (int index = 0; index < kRuns; ++index) {
      const int start = job_.col + index / 2 * 8 * kPairs;
      if (start >= output_.n) break;
      Run run = place(start, index % 2, lane);
      as_constant<kRuns>(index, [&](auto constant) { take<decltype(constant)::value>(sums, run); });
      if constexpr (Config::kScheme == split_fp32::Scheme::fp16x3) undo_scaling(run);
      scale(run);
      if (output_.c != nullptr) add_c(run);
      if (output_.activation != Activation::none) activate(output_.activation, run.values.values);
      write(run, start, lane);
    }
  }

  /// Called when the block has no more jobs.
  static MYGEMM_DEVICE void close() {}

 private:
  /// scale_add treats the parts alike when the factor is real, so this serves real rows too.
  using Pair = Complex<float>;
  /// Finished together: enough to overlap their loads of C, and few enough to fit in registers.
  static constexpr int kPairs = Config::kTileN % 64 == 0 ? 8 : Config::kTileN / 16;
  static constexpr int kRuns = Config::kTileN / 4 / kPairs;
  static constexpr bool kMayBeFed = Config::kScheme == split_fp32::Scheme::tf32;

  /// A thread's pairs in part of one row, or of two if D is column-major, eight columns apart.
  struct Run {
    int row;
    int col;
    int cols_left[2];  ///< For each float of a pair.
    Vector<float, 2 * kPairs> values;

    /// Whether value i lies in D.
    MYGEMM_DEVICE bool has(int i) const { return 8 * (i / 2) < cols_left[i % 2]; }
    MYGEMM_DEVICE Pair& pair(int j) { return reinterpret_cast<Pair&>(values[2 * j]); }
  };

  MYGEMM_DEVICE bool column_major() const { return kMayBeFed && output_.column_major; }

  /// A thread has two rows and two columns of every eight. `half` picks a row, or for a
  /// column-major D, whose A is always fed, a column.
  MYGEMM_DEVICE Run place(int start, int half, int lane) const {
    int row = warp_ * kWarpRows + lane / 4 + 8 * half;
    if (kMayBeFed && setup_.a.is_fed) {
      row = layout::FedTile::row(warp_, lane) + (column_major() ? 0 : half);
    }
    row += job_.row;
    const int col = start + lane % 4 * 2 + (column_major() ? half : 0);
    const int left = row < output_.m ? output_.n - col : -kWarpSize;
    return {row, col, {left, column_major() ? left : left - 1}, {}};
  }

  template <int kIndex>
  MYGEMM_DEVICE void take(const typename Config::Sums& sums, Run& run) const {
    constexpr int kHalf = kIndex % 2;
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      const float* four = sums + 4 * (kIndex / 2 * kPairs + j);
      // Of a thread's 2 x 2 sums, those on the diagonal belong to the same half either way.
      const float across = four[1 + kHalf];
      const float down = four[2 - kHalf];
      run.values[2 * j + kHalf] = four[3 * kHalf];
      run.values[2 * j + 1 - kHalf] = column_major() ? down : across;
    }
  }

  MYGEMM_DEVICE std::uint32_t peak_of_row(const Run& run) const {
    return run.has(0) ? setup_.a.packed.peak(job_.entry, run.row) : 0;
  }
  MYGEMM_DEVICE std::uint32_t peak_of_col(const Run& run, int i) const {
    const int line = (run.col + 8 * (i / 2) + i % 2) >> (output_.is_complex ? 1 : 0);
    return run.has(i) ? setup_.b.packed.peak(job_.entry, line) : 0;
  }

  MYGEMM_DEVICE void undo_scaling(Run& run) const {
    const float row_drop = split_fp32::fp16_drop(peak_of_row(run));
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) {
      run.values[i] = run.values[i] * row_drop * split_fp32::fp16_drop(peak_of_col(run, i));
    }
  }

  MYGEMM_DEVICE void scale(Run& run) const {
    const Pair alpha{output_.alpha[0], output_.alpha[1]};
    // The same test as in scale_add, made once for the run.
    if (alpha.imag == 0) {
#pragma unroll
      for (float& value : run.values.values) value = multiply_add(alpha.real, value, 0.0F);
    } else {
#pragma unroll
      for (int j = 0; j < kPairs; ++j) run.pair(j) = multiply_add(alpha, run.pair(j), Pair{});
    }
  }

  MYGEMM_DEVICE void prefetch_c(int lane) const {
    constexpr int kLineFloats = 32;
    const int row = job_.row + warp_ * kWarpRows + lane % kWarpRows;
    if (output_.c_strides.col != 1 || row >= output_.m) return;
    const float* c = output_.c + output_.c_strides.offset(job_.entry, row, job_.col);
#pragma unroll 1
    for (int col = lane / kWarpRows * kLineFloats;
         col < smaller(output_.n - job_.col, Config::kTileN); col += 2 * kLineFloats) {
      ptx::prefetch_to_l1(c + col);
    }
  }

  MYGEMM_DEVICE void read_c(const Run& run, Pair (&pairs)[kPairs]) const {
    const float* c = output_.c + output_.c_strides.offset(job_.entry, run.row, run.col);
#pragma unroll
    for (int j = 0; j < kPairs; ++j, c += 8 * output_.c_strides.col) {
      pairs[j] = {run.has(2 * j) ? c[0] : 0, run.has(2 * j + 1) ? c[output_.c_second] : 0};
    }
  }

  MYGEMM_DEVICE void add_c(Run& run) const {
    const Pair beta{output_.beta[0], output_.beta[1]};
    Pair c[kPairs];
    read_c(run, c);
    if (beta.imag == 0) {
#pragma unroll
      for (int j = 0; j < kPairs; ++j) run.pair(j) = scale_add({beta.real, 0}, c[j], run.pair(j));
    } else {
#pragma unroll
      for (int j = 0; j < kPairs; ++j) run.pair(j) = multiply_add(beta, c[j], run.pair(j));
    }
  }

  MYGEMM_DEVICE void write(Run& run, int start, int lane) const {
    float* row = output_.d + output_.d_strides.offset(job_.output_entry, run.row, 0);
    if (!column_major()) {
      write_words(row + start, run.cols_left[0] + run.col - start, run.values, lane, output_.words);
      return;
    }
    float* d = row + run.col * output_.d_strides.col;
#pragma unroll
    for (int j = 0; j < kPairs; ++j, d += 8 * output_.d_strides.col) {
      if (run.has(2 * j)) *reinterpret_cast<Pair*>(d) = run.pair(j);
    }
  }

  const PieceSetup& setup_;
  const PairOutput& output_;
  const Job& job_;
  int warp_;
};

}  // namespace mygemm::hopper
