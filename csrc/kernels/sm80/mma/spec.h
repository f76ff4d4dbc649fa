// Tensor Cores through mma.sync, on every GPU from Turing on. It takes any strides and alignment,
// and can split K through scratch. It rounds float32 to tf32, so the planner must ask the options.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/device.h"
#include "core/problem.h"

namespace mygemm::mma {

/// The dtypes that a variant is built for.
enum class Serves : std::uint8_t { all, four_byte_sums, sixteen_bit_floats, float64 };

struct Variant {
  std::string_view name;
  int tile_m;
  int tile_n;
  /// The depth of a stage. Under 128, a warp's copy of a K-major operand would touch eight cache
  /// lines, and take a pass through shared memory for each.
  int k_bytes;
  int warp_m;  ///< The outputs of one warp.
  int warp_n;
  int stages;
  int blocks_per_sm;  ///< That the registers allow; shared memory may allow fewer.
  Serves serves;
};

inline constexpr Variant kVariants[] = {
    {"mma_32x64", 32, 64, 128, 16, 32, 4, 3, Serves::all},
    {"mma_64x64", 64, 64, 128, 32, 32, 3, 3, Serves::four_byte_sums},
    {"mma_128x128", 128, 128, 128, 64, 64, 3, 2, Serves::four_byte_sums},
    {"mma_128x256", 128, 256, 128, 64, 64, 3, 1, Serves::sixteen_bit_floats},
    {"mma_64x64_f64", 64, 64, 128, 32, 32, 4, 3, Serves::float64},
    {"mma_128x64_f64", 128, 64, 128, 64, 32, 4, 2, Serves::float64},
    {"mma_64x128_f64", 64, 128, 256, 32, 32, 3, 1, Serves::float64},
    {"mma_128x128_f64", 128, 128, 128, 64, 32, 4, 1, Serves::float64},
};

constexpr int threads(const Variant& variant) {
  return variant.tile_m / variant.warp_m * (variant.tile_n / variant.warp_n) * 32;
}

/// The tile for the largest products, which is worth code of its own (see kernel.cuh).
constexpr bool is_largest(const Variant& variant) { return variant.tile_n == 256; }

constexpr int tile_k(const Variant& variant, DType dtype) {
  return variant.k_bytes / size_of(dtype);
}

/// Before sm_80 a copy has landed when it returns, and a third stage would gain nothing.
constexpr int stages(const Variant& variant, int code_capability) {
  return code_capability < 80 ? 2 : variant.stages;
}

constexpr int shared_bytes(const Variant& variant, int code_capability) {
  return stages(variant, code_capability) * (variant.tile_m + variant.tile_n) * variant.k_bytes;
}

constexpr bool takes(DType dtype) {
  return is_16_bit_float(dtype) || dtype == DType::f32 || dtype == DType::f64 ||
         size_of(dtype) == 1;
}

/// Each variant that does has a second instance.
constexpr bool takes_groups(const Variant& variant, DType dtype) {
  return variant.serves == Serves::four_byte_sums &&
         (is_16_bit_float(dtype) || (dtype == DType::f32 && variant.tile_m == 64));
}

constexpr int least_capability(DType dtype) {
  return dtype == DType::f16 || size_of(dtype) == 1 ? 75 : 80;
}

constexpr const char* capability_refusal(DType dtype, const Device& device) {
  if (device.code_capability >= least_capability(dtype)) return nullptr;
  return least_capability(dtype) == 80
             ? "Tensor Cores for this dtype need a GPU and a build of capability 8.0 or later"
             : "mma needs a GPU and a build of capability 7.5 or later";
}

constexpr const char* refusal(const Variant& variant, DType dtype) {
  if (!takes(dtype))
    return "mma takes float16, bfloat16, float32 (as tf32), float64, int8 and uint8";
  if (variant.serves == Serves::four_byte_sums && dtype == DType::f64) {
    return "this tile is not built for float64";
  }
  if (variant.serves == Serves::sixteen_bit_floats && !is_16_bit_float(dtype)) {
    return "this tile is built for float16 and bfloat16 only";
  }
  if (variant.serves == Serves::float64 && dtype != DType::f64) {
    return "this tile is built for float64 only";
  }
  return nullptr;
}

constexpr const char* refusal(const Variant& variant, const Problem& problem,
                              const Device& device) {
  if (const char* reason = refusal(variant, problem.dtype())) return reason;
  if (const char* reason = capability_refusal(problem.dtype(), device)) return reason;
  if (shared_bytes(variant, device.code_capability) > device.shared_bytes_per_block) {
    return "this tile needs more shared memory than the GPU gives a block";
  }
  return nullptr;
}

}  // namespace mygemm::mma
