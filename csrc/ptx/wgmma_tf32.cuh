// wgmma on tf32 (sm_90a): 64 x 8 by 8 x N, both K-major. The low 13 bits of each value are ignored.
#pragma once

#include <cstdint>

#include "ptx/wgmma.cuh"

namespace mygemm::ptx {

// clang-format off
#define MYGEMM_DEFINE_WGMMA_TF32(width)                                                  \
  MYGEMM_DEVICE void wgmma_tf32(float (&sums)[width / 2], std::uint64_t a,               \
                                std::uint64_t b, int accumulate) {                       \
    asm volatile("{\n"                                                                   \
                 ".reg .pred accumulate;\n"                                              \
                 "setp.ne.b32 accumulate, %2, 0;\n"                                      \
                 "wgmma.mma_async.sync.aligned.m64n" #width "k8.f32.tf32.tf32"           \
                 " {" MYGEMM_NAMES_##width "}, %0, %1, accumulate, 1, 1;\n}"             \
                 : "+l"(a), "+l"(b), "+r"(accumulate), MYGEMM_SUMS_##width);             \
  }

// wgmma_tf32(sums, a, b, accumulate): sums = A * B + (accumulate ? sums : 0).
MYGEMM_DEFINE_WGMMA_TF32(64)
MYGEMM_DEFINE_WGMMA_TF32(128)
MYGEMM_DEFINE_WGMMA_TF32(256)
// clang-format on

}  // namespace mygemm::ptx
