// Scaled products. wgmma finishes them in its own epilogue. Every other family leaves its sums in
// scratch memory for the reduce kernel to finish, but for naive, which has a kernel here.
#pragma once

#include <cstdint>

#include "core/math.h"
#include "core/problem.h"

namespace mygemm::scaled {

/// So many products of int8 values cannot overflow a 32-bit sum; a multiple of every step along K.
inline constexpr std::int64_t kLongestInt8Slice = (1 << 17) - 128;

/// An integer product may wrap, but a scaled one must not. Its slices are added in 64 bits.
constexpr int least_splits(const Problem& problem) {
  if (!problem.scaled() || problem.dtype() != DType::i8) return 1;
  return static_cast<int>(larger<std::int64_t>(ceil_div(problem.k, kLongestInt8Slice), 1));
}

}  // namespace mygemm::scaled
