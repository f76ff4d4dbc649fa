// wgmma on 8-bit operands (sm_90a): 64 x 32 by 32 x N, both K-major.
#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "ptx/wgmma.cuh"

namespace mygemm::ptx {

// clang-format off
#define MYGEMM_WGMMA_8BIT(width, types, signs)                                           \
  asm volatile("{\n"                                                                     \
               ".reg .pred accumulate;\n"                                                \
               "setp.ne.b32 accumulate, %2, 0;\n"                                        \
               "wgmma.mma_async.sync.aligned.m64n" #width "k32." types                   \
               " {" MYGEMM_NAMES_##width "}, %0, %1, accumulate" signs ";\n}"            \
               : "+l"(a), "+l"(b), "+r"(accumulate), MYGEMM_SUMS_##width)

#define MYGEMM_DEFINE_WGMMA_FP8(width)                                                   \
  template <DType kA, DType kB>                                                          \
  MYGEMM_DEVICE void wgmma_8bit(float (&sums)[width / 2], std::uint64_t a,               \
                                std::uint64_t b, int accumulate) {                       \
    if constexpr (kA == DType::e4m3 && kB == DType::e4m3) {                              \
      MYGEMM_WGMMA_8BIT(width, "f32.e4m3.e4m3", ", 1, 1");                               \
    } else if constexpr (kA == DType::e4m3) {                                            \
      MYGEMM_WGMMA_8BIT(width, "f32.e4m3.e5m2", ", 1, 1");                               \
    } else if constexpr (kB == DType::e4m3) {                                            \
      MYGEMM_WGMMA_8BIT(width, "f32.e5m2.e4m3", ", 1, 1");                               \
    } else {                                                                             \
      MYGEMM_WGMMA_8BIT(width, "f32.e5m2.e5m2", ", 1, 1");                               \
    }                                                                                    \
  }

#define MYGEMM_DEFINE_WGMMA_INT8(width)                                                  \
  template <DType kA, DType kB>                                                          \
  MYGEMM_DEVICE void wgmma_8bit(std::int32_t (&sums)[width / 2], std::uint64_t a,        \
                                std::uint64_t b, int accumulate) {                       \
    static_assert(kA == kB);                                                             \
    if constexpr (kA == DType::i8) {                                                     \
      MYGEMM_WGMMA_8BIT(width, "s32.s8.s8", "");                                         \
    } else {                                                                             \
      MYGEMM_WGMMA_8BIT(width, "s32.u8.u8", "");                                         \
    }                                                                                    \
  }

// wgmma_8bit(sums, a, b, accumulate): sums = A * B + (accumulate ? sums : 0). Floating-point sums
// keep only about 14 bits, and integer ones wrap.
MYGEMM_DEFINE_WGMMA_FP8(32)
MYGEMM_DEFINE_WGMMA_FP8(64)
MYGEMM_DEFINE_WGMMA_FP8(96)
MYGEMM_DEFINE_WGMMA_FP8(128)

// The lists of sums again, in integer registers.
#pragma push_macro("MYGEMM_EIGHT")
#undef MYGEMM_EIGHT
#define MYGEMM_EIGHT(i) "+r"(sums[i]),     "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3]), \
                        "+r"(sums[i + 4]), "+r"(sums[i + 5]), "+r"(sums[i + 6]), "+r"(sums[i + 7])
MYGEMM_DEFINE_WGMMA_INT8(32)
MYGEMM_DEFINE_WGMMA_INT8(64)
MYGEMM_DEFINE_WGMMA_INT8(128)
MYGEMM_DEFINE_WGMMA_INT8(256)
#pragma pop_macro("MYGEMM_EIGHT")
// clang-format on

}  // namespace mygemm::ptx
