// A random quantised weight, packed and valued by the letter of core/quantized.h.
#pragma once

#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "core/quantized.h"
#include "cuda_bf16.h"
#include "cuda_fp16.h"

namespace mygemm::emulation {

inline constexpr Quantization kQuantizations[] = {
    {WeightFormat::int4, 32},        {WeightFormat::int4, 128}, {WeightFormat::int4, 0},
    {WeightFormat::int4_offset, 64}, {WeightFormat::mxfp4, 32}, {WeightFormat::int8, 0},
    {WeightFormat::fp8, 128}};

/// The scales are small multiples of a power of two, so that short sums of the values are exact.
template <class Element>
class Weight {
 public:
  std::vector<std::uint32_t> data;
  std::vector<std::uint32_t> scales;
  std::vector<float> values;  ///< n x k.

  Weight(Quantization quantization, int n, int k)
      : quantization_(quantization), rows_(round_up(n, kWeightTileN)) {
    const auto [format, group_size] = quantization;
    const int pitch = round_up(k, has_4_bits(format) ? kWeightTileK : kWeightRowBytes);
    data.resize(has_4_bits(format) ? rows_ * pitch / 8 : n * pitch / 4);
    scales.resize(words_per_row(format, group_size, k) * rows_);
    for (std::uint32_t& word : scales) word = random_scales();
    for (int i = 0; i < n * k; ++i) {
      const int row = i / k;
      const int col = i % k;
      // fp8's exponents stay within a few of each other.
      const unsigned code = format == WeightFormat::fp8
                                ? (random_() & 0x9F) | 0x20
                                : random_() % (has_4_bits(format) ? 16 : 256);
      if (has_4_bits(format)) {
        const int lane = row % 8 * 4 + col % 8 / 2;
        const int word = ((row / 8 * (pitch / 128) + col / 128) * 32 + lane) * 4 + col % 128 / 32;
        data[word] |= code << 4 * (col % 32 / 8 + col % 2 * 4);
      } else {
        data[(row * pitch + col) / 4] |= code << col % 4 * 8;
      }
      values.push_back(static_cast<float>(Element(value_of(code, row, col))));
    }
  }

 private:
  std::uint32_t random_scales() {
    const float scale = static_cast<float>(random_() % 7 + 1) / 4;
    const auto second = static_cast<float>(random_() % 16);
    if (is_int4(quantization_.format)) return Element(scale).bits | Element(second).bits << 16;
    return quantization_.format == WeightFormat::mxfp4 ? 0x7C7C7C7C | (random_() & 0x03030303)
                                                       : __float_as_uint(scale);
  }

  float value_of(unsigned code, int row, int col) const {
    const auto [format, group_size] = quantization_;
    const int line = group_size == 0 ? 0 : col / (format == WeightFormat::mxfp4 ? 128 : group_size);
    const std::uint32_t word = scales[line * rows_ + row];
    const auto half = [&](int shift) {
      Element element;
      element.bits = static_cast<std::uint16_t>(word >> shift);
      return static_cast<float>(element);
    };
    const auto q = static_cast<float>(code);
    if (format == WeightFormat::int4) return (q - half(16)) * half(0);
    if (format == WeightFormat::int4_offset) return (q - 8) * half(0) + half(16);
    if (format == WeightFormat::int8) return (code < 128 ? q : q - 256) * __uint_as_float(word);
    if (format == WeightFormat::fp8) {
      const float size =
          std::ldexp(static_cast<float>(8 + code % 8), static_cast<int>(code / 8 % 16) - 10);
      return (code < 128 ? size : -size) * __uint_as_float(word);
    }
    constexpr float kSizes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    return std::ldexp(code < 8 ? kSizes[code] : -kSizes[code - 8],
                      static_cast<int>(word >> col % 128 / 32 * 8 & 0xFF) - 127);
  }

  Quantization quantization_;
  int rows_;
  std::mt19937 random_{1};
};

}  // namespace mygemm::emulation
