// The partial sums that a product leaves in scratch memory for the reduce kernel.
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

/// So many products of int8 values cannot overflow a 32-bit sum; a multiple of every step along K.
inline constexpr std::int64_t kLongestInt8Slice = (1 << 17) - 128;

/// An integer product may wrap, but a scaled one must not. Its slices are added in 64 bits.
constexpr int least_splits(const Problem& problem) {
  if (!problem.scaled() || problem.dtype() != DType::i8) return 1;
  return static_cast<int>(larger<std::int64_t>(ceil_div(problem.k, kLongestInt8Slice), 1));
}

}  // namespace mygemm::reduce
