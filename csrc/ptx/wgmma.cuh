// wgmma (sm_90a): a warpgroup multiplies 64 x 16 by 16 x N from shared memory, asynchronously.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "core/macros.h"

namespace mygemm::ptx {

/// Orders earlier register accesses before the wgmma instructions that follow.
MYGEMM_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

MYGEMM_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Returns when at most kPending of this warp's committed groups are still running.
template <int kPending>
MYGEMM_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(kPending) : "memory");
}

/// The compiler does not know that wgmma_wait is what makes the sums ready. Calling this after the
/// wait keeps it from moving their uses above it.
template <int kCount>
MYGEMM_DEVICE void pin_registers(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i]) : : "memory");
}

template <class Integer, int kCount>
MYGEMM_DEVICE void pin_registers(Integer (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(sums[i]) : : "memory");
}

/// For the sums of a loop whose first instruction overwrites them. If they enter it undefined, a
/// ptxas before 12.9 serialises every wgmma of the kernel. Later ones need nothing.
template <class Sum, int kCount>
MYGEMM_DEVICE void define_registers([[maybe_unused]] Sum (&sums)[kCount]) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
#pragma unroll
  for (Sum& sum : sums) sum = 0;
  pin_registers(sums);
#endif
}

// The instruction names each of its N / 2 accumulators, so every width needs its own text. Each
// list below extends the one before by 16 columns. Operands 0 to 2 are the descriptors and the
// accumulate flag, declared as outputs only so that their numbers do not depend on N.
// clang-format off
#define MYGEMM_NAMES_16                   "%3, %4, %5, %6, %7, %8, %9, %10"
#define MYGEMM_NAMES_32  MYGEMM_NAMES_16  ", %11, %12, %13, %14, %15, %16, %17, %18"
#define MYGEMM_NAMES_48  MYGEMM_NAMES_32  ", %19, %20, %21, %22, %23, %24, %25, %26"
#define MYGEMM_NAMES_64  MYGEMM_NAMES_48  ", %27, %28, %29, %30, %31, %32, %33, %34"
#define MYGEMM_NAMES_80  MYGEMM_NAMES_64  ", %35, %36, %37, %38, %39, %40, %41, %42"
#define MYGEMM_NAMES_96  MYGEMM_NAMES_80  ", %43, %44, %45, %46, %47, %48, %49, %50"
#define MYGEMM_NAMES_112 MYGEMM_NAMES_96  ", %51, %52, %53, %54, %55, %56, %57, %58"
#define MYGEMM_NAMES_128 MYGEMM_NAMES_112 ", %59, %60, %61, %62, %63, %64, %65, %66"
#define MYGEMM_NAMES_144 MYGEMM_NAMES_128 ", %67, %68, %69, %70, %71, %72, %73, %74"
#define MYGEMM_NAMES_160 MYGEMM_NAMES_144 ", %75, %76, %77, %78, %79, %80, %81, %82"
#define MYGEMM_NAMES_176 MYGEMM_NAMES_160 ", %83, %84, %85, %86, %87, %88, %89, %90"
#define MYGEMM_NAMES_192 MYGEMM_NAMES_176 ", %91, %92, %93, %94, %95, %96, %97, %98"
#define MYGEMM_NAMES_208 MYGEMM_NAMES_192 ", %99, %100, %101, %102, %103, %104, %105, %106"
#define MYGEMM_NAMES_224 MYGEMM_NAMES_208 ", %107, %108, %109, %110, %111, %112, %113, %114"
#define MYGEMM_NAMES_240 MYGEMM_NAMES_224 ", %115, %116, %117, %118, %119, %120, %121, %122"
#define MYGEMM_NAMES_256 MYGEMM_NAMES_240 ", %123, %124, %125, %126, %127, %128, %129, %130"

#define MYGEMM_EIGHT(i) "+f"(sums[i]),     "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), \
                        "+f"(sums[i + 4]), "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define MYGEMM_SUMS_16                   MYGEMM_EIGHT(0)
#define MYGEMM_SUMS_32  MYGEMM_SUMS_16,  MYGEMM_EIGHT(8)
#define MYGEMM_SUMS_48  MYGEMM_SUMS_32,  MYGEMM_EIGHT(16)
#define MYGEMM_SUMS_64  MYGEMM_SUMS_48,  MYGEMM_EIGHT(24)
#define MYGEMM_SUMS_80  MYGEMM_SUMS_64,  MYGEMM_EIGHT(32)
#define MYGEMM_SUMS_96  MYGEMM_SUMS_80,  MYGEMM_EIGHT(40)
#define MYGEMM_SUMS_112 MYGEMM_SUMS_96,  MYGEMM_EIGHT(48)
#define MYGEMM_SUMS_128 MYGEMM_SUMS_112, MYGEMM_EIGHT(56)
#define MYGEMM_SUMS_144 MYGEMM_SUMS_128, MYGEMM_EIGHT(64)
#define MYGEMM_SUMS_160 MYGEMM_SUMS_144, MYGEMM_EIGHT(72)
#define MYGEMM_SUMS_176 MYGEMM_SUMS_160, MYGEMM_EIGHT(80)
#define MYGEMM_SUMS_192 MYGEMM_SUMS_176, MYGEMM_EIGHT(88)
#define MYGEMM_SUMS_208 MYGEMM_SUMS_192, MYGEMM_EIGHT(96)
#define MYGEMM_SUMS_224 MYGEMM_SUMS_208, MYGEMM_EIGHT(104)
#define MYGEMM_SUMS_240 MYGEMM_SUMS_224, MYGEMM_EIGHT(112)
#define MYGEMM_SUMS_256 MYGEMM_SUMS_240, MYGEMM_EIGHT(120)

#define MYGEMM_WGMMA_OF_TYPE(width, type, transposes)                                \
  asm volatile("{\n"                                                                 \
               ".reg .pred accumulate;\n"                                            \
               "setp.ne.b32 accumulate, %2, 0;\n"                                    \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type   \
               " {" MYGEMM_NAMES_##width "}, %0, %1, accumulate, 1, 1, " transposes  \
               ";\n}"                                                                \
               : "+l"(a), "+l"(b), "+r"(accumulate), MYGEMM_SUMS_##width             \
               : "n"(int{kTransposeA}), "n"(int{kTransposeB}))

#define MYGEMM_DEFINE_WGMMA(width, transposes)                                       \
  template <class Element, bool kTransposeA, bool kTransposeB>                       \
  MYGEMM_DEVICE void wgmma(float (&sums)[width / 2], std::uint64_t a,                \
                           std::uint64_t b, int accumulate) {                        \
    if constexpr (std::is_same_v<Element, __half>) {                                 \
      MYGEMM_WGMMA_OF_TYPE(width, "f16", transposes);                                \
    } else {                                                                         \
      static_assert(std::is_same_v<Element, __nv_bfloat16>);                         \
      MYGEMM_WGMMA_OF_TYPE(width, "bf16", transposes);                               \
    }                                                                                \
  }

// wgmma(sums, a, b, accumulate): sums = A * B + (accumulate ? sums : 0). A transposed operand is
// an MN-major one.
MYGEMM_DEFINE_WGMMA(16, "%11, %12")
MYGEMM_DEFINE_WGMMA(32, "%19, %20")
MYGEMM_DEFINE_WGMMA(48, "%27, %28")
MYGEMM_DEFINE_WGMMA(64, "%35, %36")
MYGEMM_DEFINE_WGMMA(80, "%43, %44")
MYGEMM_DEFINE_WGMMA(96, "%51, %52")
MYGEMM_DEFINE_WGMMA(112, "%59, %60")
MYGEMM_DEFINE_WGMMA(128, "%67, %68")
MYGEMM_DEFINE_WGMMA(144, "%75, %76")
MYGEMM_DEFINE_WGMMA(160, "%83, %84")
MYGEMM_DEFINE_WGMMA(176, "%91, %92")
MYGEMM_DEFINE_WGMMA(192, "%99, %100")
MYGEMM_DEFINE_WGMMA(208, "%107, %108")
MYGEMM_DEFINE_WGMMA(224, "%115, %116")
MYGEMM_DEFINE_WGMMA(240, "%123, %124")
MYGEMM_DEFINE_WGMMA(256, "%131, %132")

#define MYGEMM_FED_WGMMA_OF_TYPE(width, type, fragment)                              \
  asm volatile("{\n"                                                                 \
               ".reg .pred accumulate;\n"                                            \
               "setp.ne.b32 accumulate, %2, 0;\n"                                    \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type   \
               " {" MYGEMM_NAMES_##width "}, " fragment ", %1, accumulate, 1, 1, 0;" \
               "\n}"                                                                 \
               : "+r"(unused), "+l"(b), "+r"(accumulate), MYGEMM_SUMS_##width        \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))

#define MYGEMM_DEFINE_FED_WGMMA(width, fragment)                                     \
  template <class Element>                                                           \
  MYGEMM_DEVICE void wgmma(float (&sums)[width / 2], const std::uint32_t (&a)[4],    \
                           std::uint64_t b, int accumulate) {                        \
    int unused = 0;                                                                  \
    if constexpr (std::is_same_v<Element, __half>) {                                 \
      MYGEMM_FED_WGMMA_OF_TYPE(width, "f16", fragment);                              \
    } else {                                                                         \
      MYGEMM_FED_WGMMA_OF_TYPE(width, "bf16", fragment);                             \
    }                                                                                \
  }

// The same with A in registers, which are read until the instruction has been waited for. B is
// K-major.
MYGEMM_DEFINE_FED_WGMMA(16, "{%11, %12, %13, %14}")
MYGEMM_DEFINE_FED_WGMMA(32, "{%19, %20, %21, %22}")
MYGEMM_DEFINE_FED_WGMMA(64, "{%35, %36, %37, %38}")
MYGEMM_DEFINE_FED_WGMMA(128, "{%67, %68, %69, %70}")
// clang-format on

}  // namespace mygemm::ptx
