// Stands in for ptx/mma.cuh. The layout of the registers is written out here from the PTX manual,
// not taken from layout/, which is under test.
#pragma once

#include <cstdint>

#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "cuda_runtime.h"

namespace mygemm::ptx {
namespace detail {

using Word = std::uint32_t;

/// The Tensor Core ignores the low 13 bits.
struct Tf32 {
  std::uint32_t bits;
  explicit operator float() const { return __uint_as_float(bits & 0xffffe000); }
};

/// A is kRows x kDepths blocks of 8 rows by 4 registers, numbered downwards first, and B is kDepths
/// such blocks. Lane 4 * g + t has register t of line g of each block, and the sums of row g in
/// columns 2 * t and 2 * t + 1. Registers alone are involved, which the sanitizers need not watch.
template <int kCapability, class Element, int kRows, int kDepths, class Sum, class Register>
[[gnu::no_sanitize("address", "thread")]] void mma(Sum* d, const Register* a, const Register* b) {
  if (__CUDA_ARCH__ < 10 * kCapability) emulation::fail("this GPU lacks the instruction");
  constexpr int kPacked = sizeof(Register) / sizeof(Element);
  struct Share {
    Element a[kDepths][kRows][kPacked];
    Element b[kDepths][kPacked];
  };
  emulation::Message mine;
  __builtin_memcpy(mine.bytes, a, sizeof(Share::a));
  __builtin_memcpy(mine.bytes + sizeof(Share::a), b, sizeof(Share::b));
  const emulation::Message* const shares = emulation::exchange(mine);

  const int lane = emulation::lane();
  for (int i = 0; i < 2 * kRows; ++i) {
    for (int k = 0; k < 4 * kDepths; ++k) {
      const auto& row = reinterpret_cast<const Share&>(shares[lane / 4 * 4 + k % 4]);
      const auto& col = reinterpret_cast<const Share&>(shares[(lane % 4 * 2 + i % 2) * 4 + k % 4]);
      for (int j = 0; j < kPacked; ++j) {
        d[i] += static_cast<Sum>(row.a[k / 4][i / 2][j]) * static_cast<Sum>(col.b[k / 4][j]);
      }
    }
  }
}

}  // namespace detail

inline constexpr auto mma_m16n8k8_f16 = detail::mma<75, __half, 2, 1, float, detail::Word>;
inline constexpr auto mma_m8n8k16_s8 =
    detail::mma<75, std::int8_t, 1, 1, detail::Word, detail::Word>;
inline constexpr auto mma_m8n8k16_u8 =
    detail::mma<75, std::uint8_t, 1, 1, detail::Word, detail::Word>;
inline constexpr auto mma_m16n8k16_f16 = detail::mma<80, __half, 2, 2, float, detail::Word>;
inline constexpr auto mma_m16n8k16_bf16 = detail::mma<80, __nv_bfloat16, 2, 2, float, detail::Word>;
inline constexpr auto mma_m16n8k8_tf32 = detail::mma<80, detail::Tf32, 2, 2, float, detail::Word>;
inline constexpr auto mma_m16n8k32_s8 =
    detail::mma<80, std::int8_t, 2, 2, detail::Word, detail::Word>;
inline constexpr auto mma_m16n8k32_u8 =
    detail::mma<80, std::uint8_t, 2, 2, detail::Word, detail::Word>;
inline constexpr auto mma_m8n8k4_f64 = detail::mma<80, double, 1, 1, double, double>;
inline constexpr auto mma_m16n8k8_f64 = detail::mma<90, double, 2, 2, double, double>;

}  // namespace mygemm::ptx
