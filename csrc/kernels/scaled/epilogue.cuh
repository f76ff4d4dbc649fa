// The end of a scaled product: D = sum * scale_a * scale_b + C, in float32 and rounded once.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/operands.h"
#include "core/problem.h"
#include "kernels/common/numeric.cuh"
#include "kernels/epilogue/run.cuh"

namespace mygemm::scaled {

/// The factors of A's rows or of B's columns.
struct Factors {
  const float* values;  ///< Null if the product is not scaled, as with the slices of a split K.
  bool by_line;

  static Factors of(Scale scale, const float* values) {
    return {scale == Scale::none ? nullptr : values, scale == Scale::vector};
  }

  MYGEMM_DEVICE float operator[](std::int64_t line) const {
    return values == nullptr ? 1 : values[by_line ? line : 0];
  }
};

struct Epilogue {
  Factors of_rows;
  Factors of_cols;
  const void* c;  ///< Null if C is not read.
  void* d;
  Strides c_strides;
  Strides d_strides;
  std::int64_t m;
  std::int64_t n;
  DType c_dtype;
  DType d_dtype;

  static Epilogue of(const Problem& problem, const Operands& operands) {
    return {Factors::of(problem.scale_a, operands.scale_a),
            Factors::of(problem.scale_b, operands.scale_b),
            problem.has_c ? operands.c : nullptr,
            operands.d,
            problem.c.strides,
            problem.d.strides,
            problem.m,
            problem.n,
            problem.c.dtype,
            problem.d.dtype};
  }

  /// The factors meet first, so that the transposed product gives the same bits.
  static MYGEMM_DEVICE float finish(float sum, float row_factor, float col_factor, float c_value) {
    return ::fmaf(sum, row_factor * col_factor, c_value);
  }

  MYGEMM_DEVICE float read_c(std::int64_t row, std::int64_t col) const {
    if (c == nullptr) return 0;
    const std::int64_t offset = c_strides.offset(0, row, col);
    if (c_dtype == DType::f32) return static_cast<const float*>(c)[offset];
    if (c_dtype == DType::f16) return convert<float>(static_cast<const __half*>(c)[offset]);
    return convert<float>(static_cast<const __nv_bfloat16*>(c)[offset]);
  }

  /// Finishes the kCount outputs from (row, col) rightwards, skipping any outside D.
  template <class Sum, int kCount>
  MYGEMM_DEVICE void store(std::int64_t entry, std::int64_t row, std::int64_t col,
                           const Vector<Sum, kCount>& sums) const {
    if (row >= m || col >= n) return;
    Vector<float, kCount> results;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const std::int64_t at = col + i < n ? col + i : col;
      results[i] = finish(convert<float>(sums[i]), of_rows[row], of_cols[at], read_c(row, at));
    }
    write(entry, row, col, results);
  }

  /// The second half of store. The first of the results must lie in D.
  template <int kCount>
  MYGEMM_DEVICE void write(std::int64_t entry, std::int64_t row, std::int64_t col,
                           const Vector<float, kCount>& results) const {
    const std::int64_t offset = d_strides.offset(entry, row, col);
    if (d_dtype == DType::f32) {
      write_run(static_cast<float*>(d) + offset, d_strides.col, n - col, results);
    } else if (d_dtype == DType::f16) {
      write_run(static_cast<__half*>(d) + offset, d_strides.col, n - col, results);
    } else {
      write_run(static_cast<__nv_bfloat16*>(d) + offset, d_strides.col, n - col, results);
    }
  }
};

}  // namespace mygemm::scaled
