// The layout of a split K's partial sums in scratch memory.
#pragma once

#include <cstdint>

#include "core/math.h"
#include "core/problem.h"

namespace mygemm::reduce {

/// Rows of partial sums are padded to whole vectors.
constexpr std::int64_t pitch_of(const Problem& problem, int sum_bytes) {
  return round_up(problem.n, kVectorBytes / sum_bytes);
}

/// The D that a kernel stores its slices in: slice s of entry e is entry e * splits + s.
constexpr Matrix partial_sums(const Problem& problem) {
  const DType dtype = accumulator_of(problem.dtype());
  const std::int64_t pitch = pitch_of(problem, size_of(dtype));
  return {dtype, {problem.m * pitch, pitch, 1}, true};
}

}  // namespace mygemm::reduce
