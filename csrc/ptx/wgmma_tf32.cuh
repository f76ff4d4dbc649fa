// wgmma on tf32 (sm_90a): 64 x 8 by 8 x N. The low 13 bits of each value are ignored. B is K-major
// in shared memory, and A is either that too or in registers.
#pragma once

#include <cstdint>

#include "ptx/wgmma.cuh"

namespace mygemm::ptx {

// clang-format off
#define MYGEMM_WGMMA_TF32_TEXT(width, a)                                                 \
  "{\n"                                                                                  \
  ".reg .pred accumulate;\n"                                                             \
  "setp.ne.b32 accumulate, %2, 0;\n"                                                     \
  "wgmma.mma_async.sync.aligned.m64n" #width "k8.f32.tf32.tf32"                          \
  " {" MYGEMM_NAMES_##width "}, " a ", %1, accumulate, 1, 1;\n}"

#define MYGEMM_DEFINE_WGMMA_TF32(width, fragment)                                        \
  MYGEMM_DEVICE void wgmma_tf32(float (&sums)[width / 2], std::uint64_t a,               \
                                std::uint64_t b, int accumulate) {                       \
    asm volatile(MYGEMM_WGMMA_TF32_TEXT(width, "%0")                                     \
                 : "+l"(a), "+l"(b), "+r"(accumulate), MYGEMM_SUMS_##width);             \
  }                                                                                      \
  MYGEMM_DEVICE void wgmma_tf32(float (&sums)[width / 2], const std::uint32_t (&a)[4],   \
                                std::uint64_t b, int accumulate) {                       \
    int unused = 0;                                                                      \
    asm volatile(MYGEMM_WGMMA_TF32_TEXT(width, fragment)                                 \
                 : "+r"(unused), "+l"(b), "+r"(accumulate), MYGEMM_SUMS_##width          \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                          \
  }

// wgmma_tf32(sums, a, b, accumulate): sums = A * B + (accumulate ? sums : 0). Registers of A are
// read until the instruction has been waited for.
MYGEMM_DEFINE_WGMMA_TF32(64, "{%35, %36, %37, %38}")
MYGEMM_DEFINE_WGMMA_TF32(128, "{%67, %68, %69, %70}")
MYGEMM_DEFINE_WGMMA_TF32(256, "{%131, %132, %133, %134}")
// clang-format on

}  // namespace mygemm::ptx
