#include "planner/search.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include "core/math.h"
#include "kernels/finish/reduce/spec.h"
#include "kernels/hopper/spec.h"
#include "kernels/prepare/split_fp32/spec.h"
#include "layout/k_slice.h"
#include "layout/lines.h"
#include "planner/cost/correction.h"
#include "planner/families.h"
#include "planner/names.h"
#include "planner/planning.h"
#include "planner/shortlist.h"

namespace mygemm::planner {
namespace {

/// Below this, a whole wave of tiles takes little longer than the tail's launch would.
constexpr std::int64_t kShortestTailK = 512;
/// Of a shortlist's plans, by the cost model. Without these limits a choice would be 0.2% faster.
constexpr std::size_t kTriedWithMulticast = 2;
constexpr std::size_t kFinalists = 8;

/// Returns how many there are of those.
std::size_t put_fastest_first(std::vector<Plan>& plans, std::size_t most) {
  const std::size_t count = smaller(most, plans.size());
  std::nth_element(
      plans.begin(), plans.begin() + static_cast<std::ptrdiff_t>(count), plans.end(),
      [](const Plan& left, const Plan& right) { return left.microseconds < right.microseconds; });
  return count;
}

bool may_gain_by_packing(const layout::Lines& lines) {
  return !lines.vectorizable() || (lines.element_bytes == 1 && lines.major != layout::Major::k);
}

/// Each slice has two units of K or more. Slices are added one after another, and with many more
/// than these a float32 result would err more than torch.mm's.
int most_slices(const Problem& problem) {
  constexpr std::int64_t kMostOfFloat32 = 144;
  const std::int64_t most = layout::max_splits(problem.k) / 2;
  return static_cast<int>(split_fp32::takes(problem.compute_dtype()) ? smaller(most, kMostOfFloat32)
                                                                     : most);
}

double splits_to_fill(const Planning& planning, const Plan& plan) {
  return rules_of(plan.family)
      .splits_to_fill(planning.oriented(plan), plan.schedule.variant, planning.device());
}

/// Splitting pays only by filling a GPU, or a last wave, that the tiles leave partly idle.
bool may_pay_in_cluster(const Planning& planning, int splits, const Plan& plan) {
  return splits <= most_slices(planning.problem()) && splits <= 3 * splits_to_fill(planning, plan);
}

bool may_have_tail(const Planning& planning, const Plan& plan) {
  return planning.problem().k >= kShortestTailK && splits_to_fill(planning, plan) < 1;
}

std::optional<Plan> plan_of(const Planning& planning, const Nominee& nominee, bool turns) {
  Plan plan = nominee.plan;
  plan.transpose = plan.transpose != turns;
  Schedule& schedule = plan.schedule;
  const Problem& problem = planning.oriented(plan);
  // These families' variants differ only in the K that they hold, and the least that will do
  // wins.
  if (plan.family == Family::outer || plan.family == Family::mma_outer) {
    const FamilyRules& rules = rules_of(plan.family);
    const auto last = static_cast<int>(rules.variants.size()) - 1;
    schedule.variant = 0;
    while (schedule.variant < last &&
           rules.refusal(problem, schedule, planning.device()) != nullptr)
      ++schedule.variant;
  }
  if (schedule.reduces_in_scratch()) {
    schedule.splits = slices_for(nominee.waves, problem, plan, planning.device());
    if (schedule.splits < 2) return std::nullopt;
  }
  if ((schedule.reduces_in_cluster() && !may_pay_in_cluster(planning, schedule.splits, plan)) ||
      (schedule.tail && !may_have_tail(planning, plan)) ||
      (plan.prepare_a == Prepare::pack && !may_gain_by_packing(layout::lines_of_a(problem))) ||
      (plan.prepare_b == Prepare::pack && !may_gain_by_packing(layout::lines_of_b(problem))) ||
      planning.complete(plan) != nullptr) {
    return std::nullopt;
  }
  return plan;
}

/// The plans that are worth correcting, which takes as long as estimating them.
std::vector<Plan> finalists(const Planning& planning, const std::vector<Nominee>& nominees,
                            bool turns) {
  std::vector<Plan> plans;
  plans.reserve(nominees.size() + 2 * kTriedWithMulticast);
  for (const Nominee& nominee : nominees) {
    if (const std::optional<Plan> plan = plan_of(planning, nominee, turns)) plans.push_back(*plan);
  }
  const std::size_t leaders = put_fastest_first(plans, kTriedWithMulticast);
  for (std::size_t i = 0; i < leaders; ++i) {
    for (const Multicast multicast : {Multicast::a, Multicast::b}) {
      Plan plan = plans[i];
      plan.schedule.multicast = multicast;
      if (planning.complete(plan) == nullptr) plans.push_back(plan);
    }
  }
  plans.resize(put_fastest_first(plans, kFinalists));
  return plans;
}

class Search {
 public:
  Search(const Planning& planning, const Findings& findings)
      : planning_(planning), findings_(findings) {}

  /// Tries `plan` with the steps that it has or, if `choose_steps`, with all that may pay.
  void try_variant(const Plan& plan, bool choose_steps) {
    accepted_ = false;
    reason_ = nullptr;
    if (choose_steps) {
      try_layouts(plan);
    } else {
      try_plan(plan);
    }
    if (!accepted_ && findings_.refuse)
      findings_.refuse(plan.family, plan.schedule.variant, reason_);
  }

 private:
  void try_layouts(Plan plan) {
    const Steps& steps = rules_of(plan.family).steps;
    for (const bool transpose : {false, true}) {
      if (!planning_.can_orient(steps, transpose)) continue;
      plan.transpose = transpose;
      const bool a_may = steps.pack && planning_.can_pack(plan, false) &&
                         may_gain_by_packing(layout::lines_of_a(planning_.oriented(plan)));
      const bool b_may = steps.pack && planning_.can_pack(plan, true) &&
                         may_gain_by_packing(layout::lines_of_b(planning_.oriented(plan)));
      // Most packing first: its refusal is the one that no step can mend, and so the one to report.
      for (const int packs : {3, 2, 1, 0}) {
        const bool packs_a = (packs & 1) != 0;
        const bool packs_b = (packs & 2) != 0;
        plan.prepare_a = packs_a ? Prepare::pack : Prepare::none;
        plan.prepare_b = packs_b ? Prepare::pack : Prepare::none;
        if ((a_may || !packs_a) && (b_may || !packs_b)) try_schedules(plan);
      }
    }
  }

  void try_schedules(const Plan& plain) {
    const FamilyRules& rules = rules_of(plain.family);
    const Problem& problem = planning_.problem();
    const std::optional<SumOrder>& order = planning_.order();
    const auto try_schedule = [&](int splits, Reduction reduction,
                                  Multicast multicast = Multicast::none) {
      Plan plan = plain;
      plan.schedule.multicast = multicast;
      plan.schedule.splits = splits;
      plan.schedule.reduction = reduction;
      try_plan(plan);
    };
    if (order && order->splits > 1) {
      try_schedule(order->splits, Reduction::scratch);
      if (rules.steps.clusters) try_schedule(order->splits, Reduction::cluster);
      return;
    }

    const int least = reduce::least_splits(problem);
    // Integers that are split can be cut along K too, and so may fit where the plain plan does not.
    const bool may_need_split =
        least > 1 || (plain.family == Family::wgmma && is_integer(problem.compute_dtype()));
    if (!try_plan(plain) && !may_need_split) return;
    if (rules.steps.clusters) {
      for (const Multicast multicast : {Multicast::a, Multicast::b}) {
        try_schedule(1, Reduction::scratch, multicast);
      }
    }
    if (problem.grouped()) return;
    if (rules.steps.tail) try_tails(plain);
    if (!rules.steps.split || order) return;

    if (rules.steps.clusters) {
      for (const int splits : {2, 3, 4, 6, 8}) {
        if (!may_pay_in_cluster(planning_, splits, plain)) break;
        for (const Multicast multicast : {Multicast::none, Multicast::a, Multicast::b}) {
          try_schedule(splits, Reduction::cluster, multicast);
        }
      }
    }
    int previous = least;
    if (previous > 1) try_schedule(previous, Reduction::scratch);
    for (const double waves : kSplitWaves) {
      const int splits = slices_for(waves, planning_.oriented(plain), plain, planning_.device());
      if (splits > previous) try_schedule(previous = splits, Reduction::scratch);
    }
  }

  void try_tails(Plan plan) {
    if (!may_have_tail(planning_, plan)) return;
    plan.schedule.tail = Tail{};
    for (const Multicast multicast : {Multicast::none, Multicast::a, Multicast::b}) {
      plan.schedule.multicast = multicast;
      try_plan(plan);
    }
  }

  bool try_plan(Plan plan) {
    if (const char* reason = planning_.complete(plan)) {
      if (reason_ == nullptr) reason_ = reason;
      return false;
    }
    accepted_ = true;
    findings_.accept(plan);
    return true;
  }

  const Planning& planning_;
  const Findings& findings_;
  // Of the variant being tried.
  bool accepted_ = false;
  const char* reason_ = nullptr;
};

}  // namespace

int slices_for(double waves, const Problem& problem, const Plan& plan, const Device& device) {
  const double fill = rules_of(plan.family).splits_to_fill(problem, plan.schedule.variant, device);
  return smaller(static_cast<int>(waves * fill), most_slices(problem));
}

void search_shortlist(const Problem& problem, const Device& device, const Options& options,
                      const std::function<void(const Plan&)>& accept) {
  if (!device.measured || !device.has_wgmma || !options.kernel.empty() || options.batch_invariant ||
      options.scratch_limit < kMaxScratchBytes || problem.structure == Structure::symmetric) {
    return;
  }
  const Planning planning(problem, device, options, std::nullopt);
  // Only products with a row-major D were timed.
  const bool turns = planning.turns_to_rows();
  const std::optional<Place> place = place_of(planning.problem(turns), options.precision);
  const std::vector<Nominee>* nominees = place ? shortlist_at(*place) : nullptr;
  if (nominees == nullptr) return;
  const std::vector<Plan> plans = finalists(planning, *nominees, turns);
  for (Plan plan : plans) {
    plan.microseconds *= correction(planning.oriented(plan), plan, device);
    accept(plan);
  }
  // Nor were triangles, which are weighed as they are.
  if (problem.structure == Structure::dense || plans.empty()) return;
  const Findings findings{accept, nullptr};
  for (int variant = 0; variant < hopper::kVariantCount; ++variant) {
    if (hopper::kVariants[variant].form == hopper::Form::triangle)
      Search(planning, findings).try_variant({Family::wgmma, {variant}}, /*choose_steps=*/true);
  }
}

void search(const Problem& problem, const Device& device, const Options& options,
            const std::optional<SumOrder>& order, const Findings& findings) {
  using Scope = Selection::Scope;
  const Selection selection = parse_selection(options.kernel);
  const Planning planning(problem, device, options, order);
  Search searcher(planning, findings);
  if (selection.scope == Scope::variant || selection.scope == Scope::plan) {
    searcher.try_variant(selection.plan, selection.scope == Scope::variant);
    return;
  }
  for (const FamilyRules& rules : all_families()) {
    if (selection.scope == Scope::family && rules.name != options.kernel) continue;
    for (std::size_t variant = 0; variant < rules.variants.size(); ++variant) {
      if (rules.is_meant_for != nullptr && !rules.is_meant_for(problem, static_cast<int>(variant)))
        continue;
      Plan plan;
      plan.family = rules.family;
      plan.schedule.variant = static_cast<int>(variant);
      searcher.try_variant(plan, true);
    }
  }
}

}  // namespace mygemm::planner
