// The step that splits float32 values into 16-bit terms.
#pragma once

#include <cstdint>

#include "kernels/common/numeric.cuh"
#include "kernels/prepare/split_fp32/spec.h"

namespace mygemm::split_fp32 {

/// Rounds two values to a pair of terms, and leaves in them what remains, which is exact.
template <Scheme kScheme>
MYGEMM_DEVICE std::uint32_t take_term(float& first, float& second) {
  std::uint32_t bits = 0;
  if constexpr (kScheme == Scheme::bf16x6) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    bits = reinterpret_cast<const std::uint32_t&>(pair);
    // CUDA's own conversions would take two instructions each.
    first -= __uint_as_float(bits << 16);
    second -= __uint_as_float(bits & 0xFFFF0000U);
  } else {
    const __half2 pair = __floats2half2_rn(first, second);
    bits = reinterpret_cast<const std::uint32_t&>(pair);
    first -= __low2float(pair);
    second -= __high2float(pair);
  }
  return bits;
}

}  // namespace mygemm::split_fp32
