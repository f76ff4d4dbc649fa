// Products with K up to 16, which only stream D out of CUDA cores. Floats of 16 and 32 bits, any
// strides.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/device.h"
#include "core/math.h"
#include "core/problem.h"
#include "layout/lines.h"

namespace mygemm::outer {

struct Variant {
  std::string_view name;
  int depth;  ///< K is padded to this.
  int blocks_per_sm;
};

inline constexpr Variant kVariants[] = {{"outer_4", 4, 4}, {"outer_8", 8, 4}, {"outer_16", 16, 2}};

inline constexpr int kThreads = 256;
inline constexpr int kThreadColumns = 4;
inline constexpr int kSharedFloats = 7680;

/// An odd number of vectors, which keeps neighbouring lines in different banks.
constexpr int shared_pitch(const Variant& variant) { return variant.depth | 4; }

/// How D is cut into tiles, whose shape follows D's so that a narrow one still occupies every lane.
struct Division {
  int team;  ///< The threads across a tile.
  int tile_m;
  std::int64_t tiles_down;
  std::int64_t tiles_across;

  MYGEMM_HOST_DEVICE constexpr int tile_n() const { return team * kThreadColumns; }
  MYGEMM_HOST_DEVICE constexpr int teams() const { return kThreads / team; }
};

constexpr Division divide(const Variant& variant, const Problem& problem, const Device& device) {
  constexpr std::int64_t kMostRowsEach = 32;
  Division division{};
  division.team = static_cast<int>(
      smaller<std::int64_t>(ceil_div(problem.n, kThreadColumns), problem.m <= 64 ? 64 : 32));
  division.tiles_across = ceil_div(problem.n, division.tile_n());
  // As many rows as fit, but few enough that a small product still reaches every SM.
  const int fit = kSharedFloats / shared_pitch(variant) - division.tile_n();
  const std::int64_t wanted_down = larger<std::int64_t>(
      variant.blocks_per_sm * device.sm_count / problem.batch / division.tiles_across, 1);
  const std::int64_t rows_each =
      smaller(ceil_div(ceil_div(problem.m, wanted_down), division.teams()), kMostRowsEach);
  division.tiles_down =
      ceil_div(problem.m, smaller<std::int64_t>(rows_each * division.teams(), fit));
  division.tile_m = static_cast<int>(ceil_div(problem.m, division.tiles_down));
  return division;
}

/// Whether a thread's columns are neighbours, which it stores at once.
constexpr bool stores_vectors(const Problem& problem) {
  const layout::Lines d = layout::lines_of_output(problem.d, problem);
  return d.major == layout::Major::k && d.has_vectors(kThreadColumns) &&
         problem.n % kThreadColumns == 0;
}

constexpr bool takes(DType dtype) { return is_16_bit_float(dtype) || dtype == DType::f32; }

constexpr const char* refusal(const Variant& variant, const Problem& problem,
                              const Device& device) {
  if (!takes(problem.dtype())) return "it takes float16, bfloat16 and float32";
  if (problem.k > 16) return "K must be at most 16";
  if (problem.k > variant.depth) return "K is longer than this variant holds";
  if (problem.m > kMaxTiledExtent) return "M is too close to 2^31 for a block to number its rows";
  const Division division = divide(variant, problem, device);
  if (division.tiles_down * division.tiles_across > kMaxExtent / problem.batch) {
    return "it would need more blocks than a grid holds";
  }
  return nullptr;
}

}  // namespace mygemm::outer
