// float16 holds every value of both 8-bit floats, so GPUs that cannot multiply those widen them.
#pragma once

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>

#include "core/dtype.h"
#include "core/macros.h"

namespace mygemm::conversion {

MYGEMM_DEVICE __half widen(std::uint8_t bits, DType dtype) {
  return dtype == DType::e4m3 ? __nv_cvt_fp8_to_halfraw(bits, __NV_E4M3)
                              : __nv_cvt_fp8_to_halfraw(bits, __NV_E5M2);
}

}  // namespace mygemm::conversion
