// Tensor Cores through nvcuda::wmma, for 16-bit floats. It takes any strides and alignment, and can
// split K through scratch.
#pragma once

#include <string_view>

#include "core/device.h"
#include "core/math.h"
#include "core/problem.h"
#include "layout/operand_tile.h"

namespace mygemm::wmma {

struct Variant {
  std::string_view name;
  int tile_m;
  int tile_n;
  int tile_k;
  int stages;
  int blocks_per_sm;  ///< That the registers allow; shared memory may allow fewer.
};

inline constexpr Variant kVariants[] = {
    {"wmma_128x128", 128, 128, 32, 3, 2},
};

/// The side of the square of outputs that a warp owns.
inline constexpr int kWarpSide = 64;

constexpr int threads(const Variant& variant) {
  return variant.tile_m / kWarpSide * (variant.tile_n / kWarpSide) * 32;
}

/// Room for a tile of `lines` rows of A, or columns of B, in either order.
constexpr int tile_bytes(const Variant& variant, int lines) {
  return larger(layout::PaddedTile{{lines, variant.tile_k, 2, true}}.bytes(),
                layout::PaddedTile{{lines, variant.tile_k, 2, false}}.bytes());
}

constexpr int shared_bytes(const Variant& variant) {
  return variant.stages *
         (tile_bytes(variant, variant.tile_m) + tile_bytes(variant, variant.tile_n));
}

constexpr int least_capability(DType dtype) { return dtype == DType::bf16 ? 80 : 75; }

constexpr const char* refusal(const Variant& variant, const Problem& problem,
                              const Device& device) {
  if (!is_16_bit_float(problem.dtype())) return "wmma takes float16 and bfloat16";
  if (device.code_capability < least_capability(problem.dtype())) {
    return "wmma needs a GPU and a build of capability 7.5 or later, and 8.0 for bfloat16";
  }
  if (shared_bytes(variant) > device.shared_bytes_per_block) {
    return "this tile needs more shared memory than the GPU gives a block";
  }
  return nullptr;
}

}  // namespace mygemm::wmma
