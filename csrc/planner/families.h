// The kernel families as the planner sees them: each one's spec.h and cost model behind one shape.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/device.h"
#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"
#include "kernels/hopper/variants.h"
#include "kernels/prepare/split_fp32/spec.h"
#include "planner/cost/cost.h"

namespace mygemm::planner {

/// How a kernel adds up a slice of K. sum_order.h has the rest of what decides the bits.
enum class Summation : std::uint8_t {
  in_order,      ///< Fused multiply-adds, for k = 0, 1, 2, ...
  tensor_core,   ///< One instruction after another along K.
  across_lanes,  ///< Each lane a share of K, and then the lanes' sums.
  promoted,      ///< wgmma's short sums, which CUDA cores add up.
  short_sums,    ///< Likewise mma's.
  across_warps,  ///< Each warp every so many steps of K on Tensor Cores, and then the warps' sums.
};

/// The steps that a family's plans may have.
struct Steps {
  bool transpose = false;
  bool pack = false;
  bool split = false;
  bool clusters = false;
  bool tail = false;
};

struct FamilyRules {
  Family family;
  std::string_view name;
  std::vector<std::string_view> variants;
  Summation summation;
  Steps steps;
  /// Null if the kernel can run the problem, which is as kernel_problem gives it.
  const char* (*refusal)(const Problem&, const Schedule&, const Device&);
  /// How many slices would give each place on the GPU one block; a fraction for a large problem.
  double (*splits_to_fill)(const Problem&, int variant, const Device&);
  CostFunction* microseconds;
  /// If set, a variant for which it is false is meant for other problems. It is then neither tried
  /// nor reported, unless it is asked for by name.
  bool (*is_meant_for)(const Problem&, int variant) = nullptr;
  /// The height of the variant's tile if it has an instance for such groups, and otherwise 0.
  int (*group_tile_m)(int variant, DType) = nullptr;
};

/// In the order of the Family enumeration.
const std::vector<FamilyRules>& all_families();

inline const FamilyRules& rules_of(Family family) {
  return all_families()[static_cast<std::size_t>(family)];
}

/// Null for another family.
inline const hopper::Variant* hopper_variant(const Plan& plan) {
  return plan.family == Family::wgmma ? &hopper::kVariants[plan.schedule.variant] : nullptr;
}

/// How the plan's kernel splits float32, if it does.
std::optional<split_fp32::Scheme> scheme_of(const Plan& plan);

}  // namespace mygemm::planner
