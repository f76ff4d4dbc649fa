// How values are brought into the range of their pieces, and which ones cannot be.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/math.h"
#include "kernels/common/numeric.cuh"

namespace mygemm::pieces {

/// bfloat16's last bit is worth 2^-133 and float32's 2^-149. Raised by the difference, every
/// float32, however small, is exactly the sum of three bfloat16 pieces.
inline constexpr float kBf16Lift = 0x1p16F;

/// Magnitudes from 2^44 on are odd. Below that, neither a step's 32
/// lifted products nor any K of true ones can overflow.
inline constexpr std::uint32_t kOddBits = (127U + 44U) << 23;
inline constexpr float kOddMagnitude = 0x1p44F;

/// False for a NaN.
MYGEMM_DEVICE bool is_odd(float value) { return ::fabsf(value) >= kOddMagnitude; }
MYGEMM_DEVICE bool is_odd(Complex<float> value) { return is_odd(value.real) || is_odd(value.imag); }

/// The power of two that takes a line's peak into [2^14, 2^15), the top of float16's range, as far
/// as both it and its inverse are normal numbers.
MYGEMM_DEVICE float fp16_lift(std::uint32_t peak) {
  return __uint_as_float((268U - larger(peak >> 23, 15U)) << 23);
}

MYGEMM_DEVICE float fp16_drop(std::uint32_t peak) {
  return __uint_as_float((larger(peak >> 23, 15U) - 14U) << 23);
}

}  // namespace mygemm::pieces
