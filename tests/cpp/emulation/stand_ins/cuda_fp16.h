// Stands in for CUDA's float16: storage, and conversion from and to float.
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda_runtime.h"

struct __half {
  std::uint16_t bits;

  __half() = default;

  explicit __half(float value) : bits(std::signbit(value) ? 0x8000 : 0) {
    const float size = std::fabs(value);
    if (!(size < 65520.0F)) {
      bits |= std::isnan(size) ? 0x7fff : 0x7c00;
      return;
    }
    // A significand that rounds up to 2 carries into the exponent by itself.
    const int exponent = std::ilogb(std::fmax(size, 0x1p-14F));
    const int significand = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
    bits |= ((exponent + 14) << 10) + significand;
  }

  explicit operator float() const {
    const unsigned moved = (bits & 0x8000U) << 16 | (bits & 0x7fffU) << 13;
    const bool finite = (bits & 0x7c00) != 0x7c00;
    return finite ? __uint_as_float(moved) * 0x1p112F : __uint_as_float(moved | 0x7f800000);
  }
};

struct alignas(4) __half2 {
  __half x, y;
};

inline __half2 __floats2half2_rn(float low, float high) { return {__half(low), __half(high)}; }
inline float __low2float(__half2 pair) { return static_cast<float>(pair.x); }
inline float __high2float(__half2 pair) { return static_cast<float>(pair.y); }
