// The cost of a grouped product: that of a batch of average groups, with the tiles that groups of
// uneven sizes leave partly empty.
#include "planner/cost/cost.h"
#include "planner/cost/terms.h"
#include "planner/families.h"

namespace mygemm::planner {
namespace {

/// Where few rows of tiles share each weight, ping-pong does better than the model expects, by
/// about this over their number. No grouped product is among the timings, so it is set by hand.
constexpr double kPingPongGain = 0.25;

std::int64_t rounded(double size) { return std::max<std::int64_t>(std::llround(size), 1); }

}  // namespace

double grouped_cost(const Problem& problem, const Plan& plan, const Device& device,
                    const Constants& constants) {
  const FamilyRules& rules = rules_of(plan.family);
  const auto cost = [&](const Problem& batched) {
    return rules.microseconds(batched, plan.schedule, device, constants);
  };
  const double groups = real(problem.batch);
  Problem average = problem;
  average.cut = Cut::none;
  average.a.strides.batch = kVectorBytes;  // Any but 0, which would mean one matrix for all.
  if (problem.cut == Cut::k) {
    average.b.strides.batch = kVectorBytes;
    average.k = rounded(real(problem.k) / groups);
    return cost(average);
  }

  // Rows that fall at random leave some groups empty.
  average.batch = rounded(groups * (1 - std::pow(1 - 1 / groups, real(problem.m))));
  average.m = rounded(real(problem.m) / real(average.batch));
  const double height = rules.group_tile_m(plan.schedule.variant, problem.dtype());
  if (problem.batch == 1 || real(average.m) <= height / 2) return cost(average);

  // A last tile is half empty on average.
  const double tiles = real(average.m) / height + 0.5;
  average.m = rounded(std::floor(tiles) * height);
  const double fewer = cost(average);
  average.m += rounded(height);
  const double time = fewer + (cost(average) - fewer) * (tiles - std::floor(tiles));
  const hopper::Variant* variant = hopper_variant(plan);
  const bool ping_pongs = variant != nullptr && variant->style == hopper::Style::ping_pong;
  return ping_pongs && !problem.gathers_a ? time / (1 + kPingPongGain / tiles) : time;
}

}  // namespace mygemm::planner
