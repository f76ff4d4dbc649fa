// How values are brought into the range of their terms, and which ones cannot be.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/math.h"
#include "kernels/common/numeric.cuh"

namespace mygemm::split_fp32 {

/// bfloat16's last bit is worth 2^-133 and float32's 2^-149. Raised by the difference, every
/// float32, however small, is exactly the sum of three bfloat16 terms.
inline constexpr float kBf16Lift = 0x1p16F;

/// Magnitudes from 2^44 on are outliers. Below that, neither a step's 32 lifted products nor any K
/// of true ones can overflow.
inline constexpr std::uint32_t kOutlierBits = (127U + 44U) << 23;
inline constexpr float kOutlierMagnitude = 0x1p44F;

/// False for a NaN.
MYGEMM_DEVICE bool is_outlier(float value) { return ::fabsf(value) >= kOutlierMagnitude; }
MYGEMM_DEVICE bool is_outlier(Complex<float> value) {
  return is_outlier(value.real) || is_outlier(value.imag);
}

/// The power of two that takes a row's peak into [2^14, 2^15), the top of float16's range, as far
/// as both it and its inverse are normal numbers.
MYGEMM_DEVICE float fp16_lift(std::uint32_t peak) {
  return __uint_as_float((268U - larger(peak >> 23, 15U)) << 23);
}

MYGEMM_DEVICE float fp16_drop(std::uint32_t peak) {
  return __uint_as_float((larger(peak >> 23, 15U) - 14U) << 23);
}

}  // namespace mygemm::split_fp32
