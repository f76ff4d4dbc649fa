// 16-bit products with K up to 96, which stream D out of Tensor Cores. Any strides and alignment.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/device.h"
#include "core/math.h"
#include "core/problem.h"
#include "kernels/sm80/mma/spec.h"
#include "layout/mma_fragment.h"

namespace mygemm::mma_outer {

struct Variant {
  std::string_view name;
  int depth;          ///< K is padded to this.
  int blocks_per_sm;  ///< That the registers allow; shared memory may allow fewer.
};

inline constexpr Variant kVariants[] = {
    {"mma_outer_16", 16, 4}, {"mma_outer_32", 32, 3}, {"mma_outer_48", 48, 2},
    {"mma_outer_64", 64, 2}, {"mma_outer_96", 96, 2},
};

inline constexpr int kWarps = 8;
inline constexpr int kThreads = kWarps * 32;
inline constexpr int kWarpN = 32;
/// The ends of a tile's row share their sectors with other blocks. With half this width, that makes
/// a large, unaligned D take 1.4 times as long to write.
inline constexpr int kTileN = kWarps * kWarpN;
inline constexpr int kStripRows = layout::kFragmentExtent;
/// Each warp loads the rows of A for one strip.
inline constexpr int kMostStrips = kWarps;

/// Two strips of sums, and the block's rows of A.
constexpr int shared_bytes(const Variant& variant) {
  return 2 * kStripRows * layout::strip_pitch(kTileN) * 4 +
         kMostStrips * kStripRows * variant.depth * 2;
}

constexpr int resident_blocks(const Variant& variant, const Device& device) {
  return larger(smaller(variant.blocks_per_sm, device.shared_bytes_per_sm / shared_bytes(variant)),
                1);
}

struct Division {
  int tile_m;
  std::int64_t tiles_down;
  std::int64_t tiles_across;
};

/// Tiles are as tall as can be, but short enough that a small product still reaches every SM.
constexpr Division divide(const Variant& variant, const Problem& problem, const Device& device) {
  const std::int64_t tiles_across = ceil_div(problem.n, kTileN);
  const std::int64_t wanted_down = larger<std::int64_t>(
      resident_blocks(variant, device) * device.sm_count / problem.batch / tiles_across, 1);
  const std::int64_t strips = ceil_div(ceil_div(problem.m, kStripRows), wanted_down);
  const int tile_m = static_cast<int>(smaller<std::int64_t>(strips, kMostStrips)) * kStripRows;
  return {tile_m, ceil_div(problem.m, tile_m), tiles_across};
}

/// Whether the sums need only to be scaled and rounded, into rows of D.
constexpr bool stores_plainly(const Problem& problem) {
  return !problem.has_c && problem.activation == Activation::none &&
         problem.d.dtype == problem.dtype() && problem.d.strides.col == 1;
}

constexpr const char* refusal(const Variant& variant, const Problem& problem,
                              const Device& device) {
  if (!is_16_bit_float(problem.dtype())) return "this tile is built for float16 and bfloat16 only";
  if (const char* reason = mma::capability_refusal(problem.dtype(), device)) return reason;
  if (problem.k > variant.depth) return "K is longer than this variant holds";
  if (shared_bytes(variant) > device.shared_bytes_per_block) {
    return "this tile needs more shared memory than the GPU gives a block";
  }
  const Division division = divide(variant, problem, device);
  if (division.tiles_down * division.tiles_across > kMaxExtent / problem.batch) {
    return "it would need more blocks than a grid holds";
  }
  return nullptr;
}

}  // namespace mygemm::mma_outer
