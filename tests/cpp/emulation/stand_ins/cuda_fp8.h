// Stands in for CUDA's 8-bit floats: their conversion to float16.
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
