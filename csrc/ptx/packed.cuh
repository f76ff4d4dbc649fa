// Arithmetic on two 16-bit floats in one word. Subnormals are kept.
#pragma once

#include <cstdint>

#include "core/macros.h"

namespace mygemm::ptx {

/// (word & kMask) | kBits. Written in C++, its two constants would make it two instructions.
template <std::uint32_t kMask, std::uint32_t kBits>
MYGEMM_DEVICE std::uint32_t mask_and_set(std::uint32_t word) {
  std::uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "n"(kMask), "n"(kBits));
  return result;
}

/// a * b + c, rounded once. For bfloat16 it needs sm_80.
template <bool kIsFloat16>
MYGEMM_DEVICE std::uint32_t fma_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  std::uint32_t result = 0;
  if constexpr (kIsFloat16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

}  // namespace mygemm::ptx
