// What the host works out once so that the kernel need not: tensor maps, box sizes, the job list.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/hopper/spec.h"
#include "kernels/launch.h"
#include "kernels/prepare/split_fp32/launch.h"

namespace mygemm::hopper {

/// How a block loads its part of one operand's tile.
struct Source {
  DType dtype;
  layout::Major major;
  bool multicast;  ///< Each block of the pair loads half the lines of every box, for both.
  bool batched;
  bool read_once;
  bool ragged;  ///< Its lines are cut into groups.
  WeightFormat format;
  std::uint8_t group_shift;  ///< Of a quantised weight: see layout::Weight.
  int boxes;                 ///< Fewer than fill the tile if the whole operand is narrower.
  int box_lines;             ///< Likewise.
  int bytes;                 ///< What arrives in one stage, from both blocks.
};

struct Setup {
  JobList jobs;
  Source a{};
  Source b{};
  /// By phase, the bytes between a skewed line's aligned start and its data.
  std::uint8_t skew_bytes[layout::SkewedTile::kPhases] = {};

  Route route{};
  Addend addend{};
  bool has_map_d = false;
  bool d_is_ragged = false;
  bool keeps_factors = false;
  int scale_stride_a = 0;  ///< Between two groups' vectors of scales.
  int scale_stride_b = 0;
  bool in_sectors = false;     ///< Every row of words starts a sector, and ends with a whole pair.
  bool d_outgrows_l2 = false;  ///< So nothing is gained by keeping it there, and the operands lose.
  bool is_simple = false;      ///< The store may take its unrolled way.
  bool prefetches_c_late = false;  ///< The main loop would push it out of L2 again.

  Quads quads{};
  bool inbox_is_pipeline = false;  ///< Rather than the staging memory.
  layout::Divisor by_splits{};
  layout::Divisor by_squares_down{};  ///< In a tile, or in D if that is lower.
};

/// D, and the two factors of a gated one.
inline constexpr int kMostOutputs = 3;

/// All that one launch needs. A kernel's arguments take the parts that it uses.
struct Prepared {
  CUtensorMap maps_a[layout::SkewedTile::kPhases];
  CUtensorMap maps_b[2];
  CUtensorMap maps_d[kMostOutputs];
  const Launch& launch;
  const split_fp32::PackedPair& terms;
  Division division;
  Setup setup;
};

/// The 16-bit and fp8 instances are spread over several files, to compile side by side.
enum class Unit : std::uint8_t { plain, grouped, fused, quantized };

constexpr Unit unit_of(const Variant& variant) {
  if (variant.decodes() || (variant.has_block_scales() && !variant.is_grouped()))
    return Unit::quantized;
  return variant.is_fused() ? Unit::fused : variant.is_grouped() ? Unit::grouped : Unit::plain;
}

/// Launches the jobs that the setup lists.
template <DType kDType, Unit kUnit = Unit::plain>
void launch_instance(const Prepared& prepared);

}  // namespace mygemm::hopper
