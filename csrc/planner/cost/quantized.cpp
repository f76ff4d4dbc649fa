// The cost of a product with a quantised weight, which memory, decoding or the Tensor Cores may
// limit. None is among the fitted timings, so the constants are set by hand.
#include "kernels/hopper/spec.h"
#include "kernels/sm80/mma_direct/spec.h"
#include "planner/cost/cost.h"
#include "planner/cost/terms.h"
#include "planner/families.h"

namespace mygemm::planner {
namespace {

constexpr double kStartUs = 2.6;
constexpr double kClusterUs = 1.0;
constexpr double kReduceUs = 2.5;
constexpr double kLeastStepCycles = 470;  ///< A warp that is alone on its scheduler needs so many.
constexpr double kPatchCycles = 450;
constexpr double kClusterBytesPerCycle = 16;

/// Weights that an SM decodes in a cycle.
double decode_rate(int bits) { return bits == 4 ? 26 : 14; }

double memory_us(const Problem& problem, int bits, double matrices, const Device& device) {
  const double rows = real(problem.b.is_quantized() ? problem.n : problem.m);
  return 1.15 * bytes_to_us(matrices * rows * real(problem.k) * bits / 8, device);
}

double hopper_us(const Problem& problem, const Schedule& schedule, const Device& device) {
  const hopper::Variant& variant = hopper::kVariants[schedule.variant];
  double matrices = 1;
  double across = ceil_ratio(real(problem.n), variant.tile_n);
  if (problem.grouped()) {
    // Tokens that fall at random leave some groups empty, and a group's last tile half so.
    const double groups = real(problem.batch);
    matrices = groups * (1 - std::pow(1 - 1 / groups, real(problem.n)));
    across = std::max(matrices, real(problem.n) / variant.tile_n + matrices / 2);
  }
  const int cluster_size = schedule.reduces_in_cluster() ? schedule.splits : 1;
  const double jobs =
      across * ceil_ratio(real(problem.m), variant.tile_m) * schedule.scratch_slices();
  const double per_sm = ceil_ratio(jobs, device.resident_clusters[cluster_size]);
  const double waves = ceil_ratio(per_sm, variant.blocks_per_sm);
  const double decode = variant.tile_m * kWeightTileK / decode_rate(variant.weight_bits());
  const double step =
      overlapped(decode, variant.instructions() * variant.consumers() * variant.tile_n / 2.0);
  const double steps = ceil_ratio(ceil_ratio(real(problem.k), kWeightTileK), schedule.splits);
  const double busy = steps * std::max(per_sm * step, waves * kLeastStepCycles);
  const double tile_bytes = 4.0 * variant.tile_m * variant.tile_n;
  const double store = cluster_size > 1 ? tile_bytes / kClusterBytesPerCycle
                                        : ceil_ratio(variant.tile_n, kPatchCols) * kPatchCycles;
  return well_overlapped(cycles_to_us(busy, device),
                         memory_us(problem, variant.weight_bits(), matrices, device)) +
         waves * (cycles_to_us(store, device) + (cluster_size > 1 ? kClusterUs : 0));
}

/// It has no pipeline, and each row of tiles decodes the whole weight.
double direct_us(const Problem& problem, const Schedule& schedule, const Device& device) {
  const mma_direct::Variant& variant = mma_direct::kVariants[schedule.variant];
  const double per_sm = ceil_ratio(
      ceil_ratio(real(problem.m), variant.tile_m) * ceil_ratio(real(problem.n), variant.tile_n),
      device.sm_count);
  const double busy = per_sm * variant.tile_n * real(problem.k) / decode_rate(variant.weight_bits);
  return cycles_to_us(busy * (1 + variant.tile_m / 32.0), device) +
         memory_us(problem, variant.weight_bits, 1, device);
}

}  // namespace

double quantized_cost(const Problem& problem, const Plan& plan, const Device& device) {
  const double sums =
      plan.finish == Finish::none
          ? 0
          : kReduceUs + bytes_to_us(8 * outputs_of(problem) * plan.schedule.splits, device);
  return kStartUs + sums +
         (plan.family == Family::wgmma ? hopper_us : direct_us)(problem, plan.schedule, device);
}

}  // namespace mygemm::planner
