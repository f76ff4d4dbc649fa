// How a quantised weight (N, K) lies in memory, on every device. T is the activations' dtype, Np is
// N rounded up to 8, and Kp is K rounded up to 128. Padding decodes to finite values.
//
// 4-bit data is int32 (Np/8, Kp/128, 32, 4), as PyTorch's _convert_weight_to_int4pack gives it on
// CUDA with 8 inner tiles. Word j of lane l holds row l/4 of the 8. With k0 = 32j + 2(l%4), its
// nibbles from the low end are k0, k0+8, k0+16, k0+24, and then each of those plus 1.
// 8-bit data is row-major (N, K rounded up to 16).
//
// Scales are 32-bit words (G, Np). G is 1 if a row has one scale, and else Kp / k_per_word.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "core/math.h"

namespace mygemm {

/// Each comment gives the word of scales, low end first, and the value, which is rounded to T.
enum class WeightFormat : std::uint8_t {
  none,
  int4,         ///< T scale, T zero: (q - zero) * scale
  int4_offset,  ///< T scale, T offset: fma(q - 8, scale, offset)
  int8,         ///< float scale: q * scale
  fp8,          ///< float scale: e4m3 * scale
  mxfp4,        ///< four e8m0 bytes, each for 32 k: e2m1 * 2^(e - 127)
};

struct Quantization {
  WeightFormat format = WeightFormat::none;
  /// 32, 64 or 128, or 0 for a whole row. int4_offset also has 256.
  std::uint16_t group_size = 0;
};

inline constexpr int kWeightTileN = 8;
inline constexpr int kWeightTileK = 128;
inline constexpr int kWeightRowBytes = 16;  ///< A row of 8-bit data is a multiple of this.
inline constexpr int kSmallestGroup = 32;

MYGEMM_HOST_DEVICE constexpr bool has_4_bits(WeightFormat format) {
  return format != WeightFormat::int8 && format != WeightFormat::fp8;
}

MYGEMM_HOST_DEVICE constexpr bool is_int4(WeightFormat format) {
  return format == WeightFormat::int4 || format == WeightFormat::int4_offset;
}

MYGEMM_HOST_DEVICE constexpr std::int64_t words_per_row(WeightFormat format,
                                                        std::int64_t group_size, std::int64_t k) {
  if (group_size == 0) return 1;
  return round_up(k, kWeightTileK) / (format == WeightFormat::mxfp4 ? kWeightTileK : group_size);
}

}  // namespace mygemm
