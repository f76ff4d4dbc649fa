// The special-function unit's own instructions, good to about 2^-22. They flush subnormals, which
// spares the scaling that CUDA's intrinsics wrap them in.
#pragma once

#include "core/macros.h"

namespace mygemm::ptx {

MYGEMM_DEVICE float approximate_exp2(float x) {
  float result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

MYGEMM_DEVICE float approximate_reciprocal(float x) {
  float result = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace mygemm::ptx
