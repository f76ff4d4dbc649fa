// Stands in for the conversions of CUDA's 8-bit floats.
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda_fp16.h"

enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

inline __half __nv_cvt_fp8_to_halfraw(std::uint8_t bits, __nv_fp8_interpretation_t format) {
  __half half;
  half.bits = bits << 8;
  if (format == __NV_E5M2) return half;
  // With float16's longer exponent, whose bias is 8 more.
  half.bits = (bits & 0x80) << 8 | (bits & 0x7f) << 7;
  return __half((bits & 0x7f) == 0x7f ? NAN : static_cast<float>(half) * 0x1p8F);
}

inline __half2 __nv_cvt_fp8x2_to_halfraw2(std::uint16_t bits, __nv_fp8_interpretation_t format) {
  return {__nv_cvt_fp8_to_halfraw(bits & 0xff, format), __nv_cvt_fp8_to_halfraw(bits >> 8, format)};
}

enum __nv_saturation_t { __NV_SATFINITE };

struct float2 {
  float x, y;
};

/// To e4m3 only.
inline std::uint16_t __nv_cvt_float2_to_fp8x2(float2 pair, __nv_saturation_t /*saturation*/,
                                              __nv_fp8_interpretation_t /*format*/) {
  const auto round = [](float value) {
    if (std::isnan(value)) return 0x7f;
    const float size = std::fmin(std::fabs(value), 448.0F);
    const int exponent = std::ilogb(std::fmax(size, 0x1p-6F));
    // Rounding up may carry into the exponent.
    const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, 3 - exponent)));
    return (std::signbit(value) ? 0x80 : 0) | (8 * (exponent + 6) + steps);
  };
  return static_cast<std::uint16_t>(round(pair.x) | round(pair.y) << 8);
}
