// Multiply-adds that one SM completes in a cycle, by generation and dtype.
#pragma once

#include "core/device.h"
#include "core/dtype.h"

namespace mygemm::planner {

/// The others' Tensor Cores run at half the rate.
constexpr bool is_data_centre(const Device& device) {
  return device.capability == 80 || device.capability == 90 || device.capability / 10 == 10;
}

constexpr double cuda_core_rate(DType dtype, const Device& device) {
  const double single = device.capability <= 80 ? 64 : 128;
  const double wide = single / device.fp64_slowdown;
  // clang-format off
  switch (accumulator_of(dtype)) {
    case DType::f64:  return wide;
    case DType::c64:  return single / 4;
    case DType::c128: return wide / 4;
    case DType::i32:  return 64;
    case DType::i64:  return 16;
    default:          return single;
  }
  // clang-format on
}

/// Through mma.sync, which reaches about two thirds of wgmma's rate on Hopper.
constexpr double mma_rate(DType dtype, const Device& device) {
  if (dtype == DType::f64) {
    if (device.fp64_slowdown > 2 || device.tensor_slowdown > 1) return 1;
    // Hopper doubles its rate only for an instruction shape that older code does not use.
    const bool doubled = device.capability == 90 && device.code_capability >= 90;
    return doubled ? 128 : 64;
  }
  const double sixteen_bit = device.capability == 90 ? 1300 : is_data_centre(device) ? 1024 : 512;
  return sixteen_bit * 2 / size_of(dtype) / device.tensor_slowdown;
}

/// mma_rate for the terms of split float32, which unlike 16-bit operands have CUDA cores as a near
/// rival. So it matters that GeForce cards halve the rate again for float32 sums. Their capability
/// does not tell them from their workstation twins, and they are by far the more common.
constexpr double split_fp32_rate(const Device& device) {
  return mma_rate(DType::bf16, device) / (is_data_centre(device) ? 1 : 2);
}

}  // namespace mygemm::planner
