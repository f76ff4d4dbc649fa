// float32 and complex64 through mma.sync, from Ampere on. Values are cut into terms in registers,
// so it reads each operand once and needs no scratch memory. It takes any strides and alignment,
// and can split K through scratch. Few columns become few rows by transposing.
#pragma once

#include <string_view>

#include "core/device.h"
#include "core/problem.h"
#include "kernels/prepare/split_fp32/spec.h"

namespace mygemm::mma_fp32 {

using split_fp32::Scheme;

/// The products that the Tensor Cores add before CUDA cores take over the sum.
inline constexpr int kShortSum = 32;

struct Variant {
  std::string_view name;
  DType dtype;
  Scheme scheme;
  int tile_m;
  int tile_n;
  int warp_m;  ///< The outputs of one warp.
  int warp_n;
  int teams;  ///< Of warps. Each covers the whole tile, for one short sum of every stage.
  int stages;
  int blocks_per_sm;  ///< That the registers allow; shared memory may allow fewer.
};

// clang-format off
inline constexpr Variant kVariants[] = {
    // name                   dtype       scheme          tile      warp    teams stages blocks
    {"mma_16x64_bf16x6",      DType::f32, Scheme::bf16x6, 16,  64,  16, 32, 2,    3,     3},
    {"mma_16x128_bf16x6",     DType::f32, Scheme::bf16x6, 16, 128,  16, 32, 1,    4,     3},
    {"mma_16x32_bf16x6",      DType::f32, Scheme::bf16x6, 16,  32,  16, 32, 4,    3,     3},
    {"mma_32x64_bf16x6",      DType::f32, Scheme::bf16x6, 32,  64,  32, 32, 2,    3,     2},
    {"mma_64x128_bf16x6",     DType::f32, Scheme::bf16x6, 64, 128,  64, 32, 1,    3,     2},
    {"mma_64x128_fp16x3",     DType::f32, Scheme::fp16x3, 64, 128,  64, 32, 1,    3,     2},
    {"mma_64x64_c64_bf16x6",  DType::c64, Scheme::bf16x6, 64,  64,  32, 16, 1,    3,     1},
    {"mma_64x64_c64_fp16x3",  DType::c64, Scheme::fp16x3, 64,  64,  32, 16, 1,    3,     1},
};
// clang-format on

constexpr int threads(const Variant& variant) {
  return variant.tile_m / variant.warp_m * (variant.tile_n / variant.warp_n) * variant.teams * 32;
}

constexpr int tile_k(const Variant& variant) { return variant.teams * kShortSum; }

constexpr int shared_bytes(const Variant& variant) {
  return variant.stages * (variant.tile_m + variant.tile_n) * tile_k(variant) *
         size_of(variant.dtype);
}

/// The Tensor Cores' multiply-adds for one of the problem's.
constexpr int products(const Variant& variant) {
  const int count = split_fp32::terms_of(variant.scheme);
  return count * (count + 1) / 2 * (is_complex(variant.dtype) ? 4 : 1);
}

inline constexpr int kLeastCapability = 80;

constexpr bool takes(DType dtype) { return dtype == DType::f32 || dtype == DType::c64; }

/// Each variant that does has a second instance.
constexpr bool takes_groups(const Variant& variant, DType dtype) {
  return dtype == DType::f32 && variant.scheme == Scheme::bf16x6 && variant.teams == 1;
}

constexpr const char* refusal(const Variant& variant, const Problem& problem,
                              const Device& device) {
  if (problem.dtype() != variant.dtype) {
    return variant.dtype == DType::f32 ? "this tile is built for float32 only"
                                       : "this tile is built for complex64 only";
  }
  if (device.code_capability < kLeastCapability) {
    return "Tensor Cores for this dtype need a GPU and a build of capability 8.0 or later";
  }
  if (problem.k > kMaxTiledExtent) return "K is too close to 2^31 for the main loop's counter";
  if (shared_bytes(variant) > device.shared_bytes_per_block) {
    return "this tile needs more shared memory than the GPU gives a block";
  }
  return nullptr;
}

}  // namespace mygemm::mma_fp32
