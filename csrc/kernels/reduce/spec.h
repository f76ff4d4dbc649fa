// The layout of a split K's partial sums in scratch memory.
#pragma once

#include <cstdint>

#include "core/math.h"
#include "core/problem.h"

namespace mygemm::reduce {

/// The D that a kernel stores its slices in: slice s of entry e is entry e * splits + s. Rows are
/// padded to whole vectors.
constexpr Matrix partial_sums(const Problem& problem) {
  const DType dtype = accumulator_of(problem.dtype());
  const std::int64_t pitch = round_up(problem.n, kVectorBytes / size_of(dtype));
  return {dtype, {problem.m * pitch, pitch, 1}, true};
}

}  // namespace mygemm::reduce
