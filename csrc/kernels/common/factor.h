// A and B seen alike: as lines that run along K. A line is a row of A or a column of B, so one
// loader serves both operands.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "core/problem.h"

namespace mygemm {

struct Factor {
  std::int64_t batch_stride;
  std::int64_t line_stride;
  std::int64_t k_stride;
  int lines;  ///< M or N.
  bool aligned;
  bool k_major;  ///< Neighbours along K lie closer in memory than neighbouring lines do.

  /// The stride along which a loader takes runs of elements, and the one from run to run.
  MYGEMM_HOST_DEVICE constexpr std::int64_t step() const {
    return k_major ? k_stride : line_stride;
  }
  MYGEMM_HOST_DEVICE constexpr std::int64_t pitch() const {
    return k_major ? line_stride : k_stride;
  }

  MYGEMM_HOST_DEVICE constexpr std::int64_t offset(std::int64_t entry, std::int64_t line,
                                                   std::int64_t k) const {
    return entry * batch_stride + line * line_stride + k * k_stride;
  }

  /// Whether a run of `width` elements that starts at a multiple of `width` is one aligned vector.
  constexpr bool has_vectors(int width) const {
    return aligned && step() == 1 && pitch() % width == 0 && batch_stride % width == 0;
  }
};

constexpr Factor factor_a(const Problem& problem) {
  // The stride of an extent of 1 means nothing, and must not cost the operand its vector loads.
  const std::int64_t batch = problem.batch > 1 ? problem.a.strides.batch : 0;
  const std::int64_t line = problem.m > 1 ? problem.a.strides.row : 0;
  const std::int64_t k = problem.k > 1 ? problem.a.strides.col : 0;
  const bool k_major = k == 1 || (line != 1 && k <= line);
  return {batch, line, k, static_cast<int>(problem.m), problem.a.aligned, k_major};
}

constexpr Factor factor_b(const Problem& problem) { return factor_a(problem.transposed()); }

}  // namespace mygemm
