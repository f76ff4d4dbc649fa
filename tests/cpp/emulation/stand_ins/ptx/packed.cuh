// Stands in for ptx/packed.cuh.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "cuda_bf16.h"
#include "cuda_fp16.h"

namespace mygemm::ptx {

template <std::uint32_t kMask, std::uint32_t kBits>
std::uint32_t mask_and_set(std::uint32_t word) {
  return (word & kMask) | kBits;
}

template <bool kIsFloat16>
std::uint32_t fma_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  using Element = std::conditional_t<kIsFloat16, __half, __nv_bfloat16>;
  std::uint32_t result = 0;
  for (const int shift : {0, 16}) {
    const auto value = [&](std::uint32_t word) {
      Element element;
      element.bits = static_cast<std::uint16_t>(word >> shift);
      return static_cast<float>(element);
    };
    result |= std::uint32_t{Element(std::fmaf(value(a), value(b), value(c))).bits} << shift;
  }
  return result;
}

}  // namespace mygemm::ptx
