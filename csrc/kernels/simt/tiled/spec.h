// The general fallback on CUDA cores: every dtype, any strides. It can split K through scratch.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/device.h"
#include "core/problem.h"
#include "layout/register_tile.h"

namespace mygemm::tiled {

/// The dtypes that a variant is built for.
enum class Serves : std::uint8_t { all, four_byte_sums, float32 };

struct Variant {
  std::string_view name;
  int tile_m;
  int tile_n;
  int k_bytes;   ///< The depth of a tile, in bytes of the accumulator's type.
  int thread_m;  ///< The outputs of one thread.
  int thread_n;
  int blocks_per_sm;  ///< That the registers allow with 4-byte sums; half as many with wider ones.
  Serves serves;
};

inline constexpr Variant kVariants[] = {
    {"tiled_32x32", 32, 32, 64, 4, 4, 8, Serves::all},
    {"tiled_64x64", 64, 64, 64, 4, 4, 2, Serves::all},
    {"tiled_64x64_tall", 64, 64, 64, 8, 4, 4, Serves::float32},
    {"tiled_64x32", 64, 32, 64, 8, 4, 6, Serves::float32},
    {"tiled_128x64", 128, 64, 64, 8, 8, 3, Serves::float32},
    {"tiled_128x128", 128, 128, 32, 8, 16, 2, Serves::four_byte_sums},
};

constexpr int threads(const Variant& variant) {
  return variant.tile_m / variant.thread_m * (variant.tile_n / variant.thread_n);
}

constexpr int tile_k(const Variant& variant, DType dtype) {
  return variant.k_bytes / size_of(accumulator_of(dtype));
}

/// The steps of K between checks for its end, which a large register tile can afford less often.
constexpr int steps_at_once(const Variant& variant) {
  return variant.thread_m * variant.thread_n < 64 ? 4 : 8;
}

constexpr int blocks_per_sm(const Variant& variant, DType dtype) {
  return size_of(accumulator_of(dtype)) == 4 ? variant.blocks_per_sm : variant.blocks_per_sm / 2;
}

/// Two buffers, each with a tile of A and a tile of B.
constexpr int shared_bytes(const Variant& variant) {
  return 2 * variant.k_bytes * (variant.tile_m + variant.tile_n + 2 * layout::kPadding);
}

/// Elements in one load: those that fill a vector once they are widened.
constexpr int load_width(DType dtype) { return kVectorBytes / size_of(accumulator_of(dtype)); }

/// Each variant that does has a second instance.
constexpr bool takes_groups(const Variant& variant, DType dtype) {
  return variant.tile_m >= 64 && variant.tile_n == 64 && variant.thread_m == variant.thread_n &&
         !is_integer(dtype) && !is_complex(dtype);
}

constexpr const char* refusal(const Variant& variant, DType dtype) {
  if (variant.serves == Serves::float32 && dtype != DType::f32) {
    return "this tile is built for float32 only";
  }
  if (variant.serves == Serves::four_byte_sums && size_of(accumulator_of(dtype)) != 4) {
    return "this tile's sums do not fit in registers for a dtype of more than 4 bytes";
  }
  return nullptr;
}

constexpr const char* refusal(const Variant& variant, const Problem& problem,
                              const Device& /*device*/) {
  return refusal(variant, problem.dtype());
}

}  // namespace mygemm::tiled
