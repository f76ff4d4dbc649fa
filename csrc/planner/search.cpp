#include "planner/search.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include "core/math.h"
#include "kernels/finish/reduce/spec.h"
#include "kernels/hopper/spec.h"
#include "kernels/prepare/split_fp32/spec.h"
#include "layout/groups.h"
#include "layout/k_slice.h"
#include "layout/lines.h"
#include "planner/cost/correction.h"
#include "planner/cost/cost.h"
#include "planner/families.h"
#include "planner/names.h"
#include "planner/shortlist.h"
#include "planner/steps.h"

namespace mygemm::planner {
namespace {

/// Below this, a whole wave of tiles takes little longer than the tail's launch would.
constexpr std::int64_t kShortestTailK = 512;
/// A dependent launch gains a microsecond or two behind a kernel that allows it, as ours do. Behind
/// one of PyTorch's it loses about 0.3, which a short product cannot spare.
constexpr double kShortestEarlyStartUs = 40;
/// Of a shortlist's plans, by the cost model. Without either limit it would gain about 0.1%.
constexpr std::size_t kTriedWithMulticast = 3;
constexpr std::size_t kFinalists = 12;

/// Returns how many there are of those.
std::size_t put_fastest_first(std::vector<Plan>& plans, std::size_t most) {
  const std::size_t count = smaller(most, plans.size());
  std::partial_sort(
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

class Search {
 public:
  Search(const Problem& problem, const Device& device, const Options& options,
         const std::optional<SumOrder>& order, const Findings& findings)
      : problem_(fold_batch(problem)),
        transposed_(problem_.transposed()),
        dtype_(problem.compute_dtype()),
        device_(device),
        options_(options),
        order_(order),
        findings_(findings) {}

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

  void try_shortlist() {
    // Only products with a row-major D were timed.
    const bool turns = turns_to_rows();
    const std::optional<Place> place = place_of(turns ? transposed_ : problem_, options_.precision);
    const std::vector<Nominee>* nominees = place ? shortlist_at(*place) : nullptr;
    if (nominees == nullptr) return;
    const std::vector<Plan> plans = finalists(*nominees, turns);
    for (Plan plan : plans) {
      plan.microseconds *= correction(oriented(plan), plan, device_);
      findings_.accept(plan);
    }
    // Nor were triangles, which are weighed as they are.
    if (problem_.structure == Structure::dense || plans.empty()) return;
    for (int variant = 0; variant < hopper::kVariantCount; ++variant) {
      if (hopper::kVariants[variant].form == hopper::Form::triangle)
        try_layouts({Family::wgmma, {variant}});
    }
  }

 private:
  /// The plans that are worth correcting, which takes as long as estimating them.
  std::vector<Plan> finalists(const std::vector<Nominee>& nominees, bool turns) const {
    std::vector<Plan> plans;
    plans.reserve(nominees.size() + 2 * kTriedWithMulticast);
    for (const Nominee& nominee : nominees) {
      if (const std::optional<Plan> plan = plan_of(nominee, turns)) plans.push_back(*plan);
    }
    const std::size_t leaders = put_fastest_first(plans, kTriedWithMulticast);
    for (std::size_t i = 0; i < leaders; ++i) {
      for (const Multicast multicast : {Multicast::a, Multicast::b}) {
        Plan plan = plans[i];
        plan.schedule.multicast = multicast;
        if (complete(plan) == nullptr) plans.push_back(plan);
      }
    }
    plans.resize(put_fastest_first(plans, kFinalists));
    return plans;
  }

  std::optional<Plan> plan_of(const Nominee& nominee, bool turns) const {
    Plan plan = nominee.plan;
    plan.transpose = plan.transpose != turns;
    Schedule& schedule = plan.schedule;
    const Problem& problem = oriented(plan);
    // These families' variants differ only in the K that they hold, and the least that will do
    // wins.
    if (plan.family == Family::outer || plan.family == Family::mma_outer) {
      const FamilyRules& rules = rules_of(plan.family);
      const auto last = static_cast<int>(rules.variants.size()) - 1;
      schedule.variant = 0;
      while (schedule.variant < last && rules.refusal(problem, schedule, device_) != nullptr)
        ++schedule.variant;
    }
    if (schedule.reduces_in_scratch()) {
      schedule.splits = slices_for(nominee.waves, problem, plan, device_);
      if (schedule.splits < 2) return std::nullopt;
    }
    if ((schedule.reduces_in_cluster() && !may_pay_in_cluster(schedule.splits, plan)) ||
        (schedule.tail && !may_have_tail(plan)) ||
        (plan.prepare_a == Prepare::pack && !may_gain_by_packing(layout::lines_of_a(problem))) ||
        (plan.prepare_b == Prepare::pack && !may_gain_by_packing(layout::lines_of_b(problem))) ||
        complete(plan) != nullptr) {
      return std::nullopt;
    }
    return plan;
  }

  const Problem& oriented(const Plan& plan) const {
    return plan.transpose ? transposed_ : problem_;
  }

  /// Of a gate and up that one kernel multiplies together, neither is packed.
  bool can_pack(const Plan& plan, bool is_b) const {
    const hopper::Variant* variant = hopper_variant(plan);
    if (is_b && variant != nullptr && variant->form == hopper::Form::gated) return false;
    if ((is_b ? oriented(plan).b : oriented(plan).a).is_quantized()) return false;
    return problem_.k > 0 && !problem_.grouped() &&
           (is_8_bit_float(dtype_) ? variant != nullptr
                                   : is_16_bit_float(dtype_) || size_of(dtype_) == 1);
  }

  /// A family with no other use for transposing does so to make a column-major D row-major, which
  /// is how it stores best.
  bool turns_to_rows() const {
    const bool column_major =
        problem_.m > 1 && problem_.n > 1 &&
        layout::lines_of_output(problem_.d, problem_).major == layout::Major::mn;
    return order_ && is_complex(dtype_) ? order_->transposed : column_major;
  }

  /// The lower triangle of a transposed product would be the caller's upper one. No kernel cuts
  /// N, nor gathers B, except that wgmma takes a quantised weight as A.
  bool can_orient(const Steps& steps, bool transpose) const {
    if (problem_.structure == Structure::symmetric) return !transpose;
    if (problem_.quantized()) return transpose == steps.transpose;
    if (problem_.grouped()) return transpose == (problem_.cut == Cut::n);
    return steps.transpose || transpose == turns_to_rows();
  }

  void try_layouts(Plan plan) {
    const Steps& steps = rules_of(plan.family).steps;
    for (const bool transpose : {false, true}) {
      if (!can_orient(steps, transpose)) continue;
      plan.transpose = transpose;
      const bool a_may = steps.pack && can_pack(plan, false) &&
                         may_gain_by_packing(layout::lines_of_a(oriented(plan)));
      const bool b_may = steps.pack && can_pack(plan, true) &&
                         may_gain_by_packing(layout::lines_of_b(oriented(plan)));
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
    const auto try_schedule = [&](int splits, Reduction reduction,
                                  Multicast multicast = Multicast::none) {
      Plan plan = plain;
      plan.schedule.multicast = multicast;
      plan.schedule.splits = splits;
      plan.schedule.reduction = reduction;
      try_plan(plan);
    };
    if (order_ && order_->splits > 1) {
      try_schedule(order_->splits, Reduction::scratch);
      if (rules.steps.clusters) try_schedule(order_->splits, Reduction::cluster);
      return;
    }

    const int least = reduce::least_splits(problem_);
    // Integers that are split can be cut along K too, and so may fit where the plain plan does not.
    const bool may_need_split = least > 1 || (plain.family == Family::wgmma && is_integer(dtype_));
    if (!try_plan(plain) && !may_need_split) return;
    if (rules.steps.clusters) {
      for (const Multicast multicast : {Multicast::a, Multicast::b}) {
        try_schedule(1, Reduction::scratch, multicast);
      }
    }
    if (problem_.grouped()) return;
    if (rules.steps.tail) try_tails(plain);
    if (!rules.steps.split || order_) return;

    if (rules.steps.clusters) {
      for (const int splits : {2, 3, 4, 6, 8}) {
        if (!may_pay_in_cluster(splits, plain)) break;
        for (const Multicast multicast : {Multicast::none, Multicast::a, Multicast::b}) {
          try_schedule(splits, Reduction::cluster, multicast);
        }
      }
    }
    int previous = least;
    if (previous > 1) try_schedule(previous, Reduction::scratch);
    for (const double waves : kSplitWaves) {
      const int splits = slices_for(waves, oriented(plain), plain, device_);
      if (splits > previous) try_schedule(previous = splits, Reduction::scratch);
    }
  }

  double splits_to_fill(const Plan& plan) const {
    return rules_of(plan.family).splits_to_fill(oriented(plan), plan.schedule.variant, device_);
  }

  /// Splitting pays only by filling a GPU, or a last wave, that the tiles leave partly idle.
  bool may_pay_in_cluster(int splits, const Plan& plan) const {
    return splits <= most_slices(problem_) && splits <= 3 * splits_to_fill(plan);
  }

  bool may_have_tail(const Plan& plan) const {
    return problem_.k >= kShortestTailK && splits_to_fill(plan) < 1;
  }

  void try_tails(Plan plan) {
    if (!may_have_tail(plan)) return;
    plan.schedule.tail = Tail{};
    for (const Multicast multicast : {Multicast::none, Multicast::a, Multicast::b}) {
      plan.schedule.multicast = multicast;
      try_plan(plan);
    }
  }

  bool try_plan(Plan plan) {
    if (const char* reason = complete(plan)) {
      if (reason_ == nullptr) reason_ = reason;
      return false;
    }
    accepted_ = true;
    findings_.accept(plan);
    return true;
  }

  const char* group_refusal(const Plan& plan) const {
    const FamilyRules& rules = rules_of(plan.family);
    const int tile_m =
        rules.group_tile_m == nullptr ? 0 : rules.group_tile_m(plan.schedule.variant, dtype_);
    if (tile_m == 0) return "it takes no grouped product of this dtype";
    if (!can_orient(rules.steps, plan.transpose)) {
      return "a grouped product is transposed if N is cut or B is quantised, and only then";
    }
    if (plan.prepare() != Prepare::none || plan.schedule.splits > 1 || plan.schedule.tail) {
      return "a grouped product is one launch, over the whole of K";
    }
    if (const hopper::Variant* variant = hopper_variant(plan)) {
      return hopper::finishes(*variant, problem_) ? nullptr : "it does not gate";
    }
    if (problem_.epilogue != EpilogueKind::linear || problem_.gathers_a)
      return "it neither scales, gates nor gathers groups";
    constexpr int kNarrowestTile = 64;
    const Problem& problem = oriented(plan);
    // A group's tile may start at any row.
    if (problem.m > kMaxTiledExtent) return "a size is too close to 2^31 for a tile's rows";
    return layout::most_tile_rows(problem, tile_m) >
                   kMaxExtent / ceil_div(problem.n, kNarrowestTile)
               ? "there are too many tiles to number"
               : nullptr;
  }

  const char* step_refusal(const Plan& plan) const {
    if (problem_.quantized() && plan.family != Family::wgmma && plan.family != Family::mma_direct)
      return "it decodes no weights";
    if (problem_.has_block_scales() && plan.family != Family::wgmma && plan.family != Family::naive)
      return "it applies no block scales";
    if (const char* reason = problem_.grouped() ? group_refusal(plan) : nullptr) return reason;
    const Steps& steps = rules_of(plan.family).steps;
    const Schedule& schedule = plan.schedule;
    if (problem_.has_extras() && (plan.family != Family::wgmma || plan.transpose ||
                                  plan.prepare() != Prepare::none || schedule.splits > 1)) {
      return "a product that writes more than D is one launch of wgmma, as it stands";
    }
    const bool packs_a = plan.prepare_a == Prepare::pack;
    const bool packs_b = plan.prepare_b == Prepare::pack;
    const bool clusters = schedule.multicast != Multicast::none || schedule.reduces_in_cluster();
    if (plan.transpose && problem_.structure == Structure::symmetric)
      return "a symmetric product is not transposed";
    if ((plan.transpose && !can_orient(steps, true)) || ((packs_a || packs_b) && !steps.pack) ||
        (schedule.splits > 1 && !steps.split) || (clusters && !steps.clusters) ||
        (schedule.tail && !steps.tail)) {
      return "this family does not have one of those steps";
    }
    if (const hopper::Variant* variant = hopper_variant(plan);
        variant != nullptr && device_.has_wgmma) {
      if (const char* reason = hopper::kind_refusal(*variant, oriented(plan))) return reason;
      if (plan.transpose && variant->form == hopper::Form::gated)
        return "the gate and up must be B";
    }
    if ((packs_a && !can_pack(plan, false)) || (packs_b && !can_pack(plan, true))) {
      return "only 8- and 16-bit operands that are neither empty, converted nor gated are packed";
    }
    if (plan.family != Family::naive &&
        schedule.scratch_slices() < reduce::least_splits(problem_)) {
      return "over so long a slice of K, the 32-bit sums of a scaled product could overflow";
    }
    if (schedule.splits > layout::max_splits(problem_.k))
      return "K is too short for so many slices";
    return nullptr;
  }

  const char* option_refusal(const Plan& plan) const {
    if (const auto scheme = scheme_of(plan)) {
      const char* reason = split_fp32::precision_refusal(*scheme, options_.precision);
      if (reason != nullptr) return reason;
    } else if (rules_of(plan.family).summation == Summation::tensor_core && dtype_ == DType::f32 &&
               options_.precision != Precision::tf32) {
      return "this family takes float32 only at precision \"tf32\"";
    }
    if (order_ && !(order_of(plan, problem_, device_) == *order_)) {
      return "it does not sum in the order that batch invariance fixes for this dtype, N and K";
    }
    return nullptr;
  }

  /// The last panel along each axis may be smaller, and a kernel may take a matrix of very few
  /// lines for one of another order, or refuse it. So it must accept each combination of edges.
  const char* edge_refusal(const Problem& problem, const Problem& panel, const Plan& plan) const {
    const auto last = [](std::int64_t whole, std::int64_t part) {
      return whole == part ? part : (whole - 1) % part + 1;
    };
    if (plan.schedule.splits > layout::max_splits(last(problem.k, panel.k))) {
      return "the last panel of K is too short for so many slices";
    }
    if (panel.m == problem.m && panel.n == problem.n && panel.k == problem.k) return nullptr;
    Problem edge = panel;
    for (int ends = 1; ends < 8; ++ends) {
      edge.m = (ends & 1) != 0 ? last(problem.m, panel.m) : panel.m;
      edge.n = (ends & 2) != 0 ? last(problem.n, panel.n) : panel.n;
      edge.k = (ends & 4) != 0 ? last(problem.k, panel.k) : panel.k;
      const char* reason =
          rules_of(plan.family).refusal(kernel_problem(edge, plan), plan.schedule, device_);
      if (reason != nullptr) return reason;
    }
    return nullptr;
  }

  /// Fills in the plan's panels, scratch size and time; or says why it cannot run.
  const char* complete(Plan& plan) const {
    const FamilyRules& rules = rules_of(plan.family);
    if (const char* reason = step_refusal(plan)) return reason;
    const Problem& problem = oriented(plan);
    add_needed_steps(problem, options_, plan);
    if (problem.k == 0 && plan.prepare() == Prepare::bytes) return "there are no bytes when K = 0";
    if (is_complex(dtype_) && plan.prepare() != Prepare::none &&
        larger(problem.n, problem.k) > kMaxExtent / 2) {
      return "as a real product, N or K would pass 2^31";
    }
    std::optional<std::int64_t> panel_k;
    if (order_) panel_k = order_->panel_k == 0 ? problem.k : order_->panel_k;
    const bool fits = fit_panels(problem, options_.scratch_limit, panel_k, plan);
    const Problem panel = first_panel(problem, plan);
    const Problem seen = kernel_problem(panel, plan);
    if (plan.schedule.tail && panel.batch == problem.batch && panel.m == problem.m &&
        panel.n == problem.n) {
      plan.schedule.tail = hopper::tail_of(seen, plan.schedule, device_);
    }
    if (const char* reason = rules.refusal(seen, plan.schedule, device_)) return reason;
    if (const char* reason = option_refusal(plan)) return reason;
    // A quantised weight cannot be cut into panels.
    const bool cuts_weight = problem.a.is_quantized() && panel.m < problem.m;
    if (!fits || cuts_weight) return "it needs more scratch memory than can be had";

    if (const char* reason = edge_refusal(problem, panel, plan)) return reason;

    plan.microseconds = plan_cost(problem, panel, seen, plan, device_, kFitted);
    plan.starts_early = plan.microseconds >= kShortestEarlyStartUs;
    return nullptr;
  }

  Problem problem_;
  Problem transposed_;
  DType dtype_;
  const Device& device_;
  const Options& options_;
  std::optional<SumOrder> order_;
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
  if (device.measured && device.has_wgmma && options.kernel.empty() && !options.batch_invariant &&
      options.scratch_limit >= kMaxScratchBytes && problem.structure != Structure::symmetric) {
    Search(problem, device, options, std::nullopt, {accept, nullptr}).try_shortlist();
  }
}

void search(const Problem& problem, const Device& device, const Options& options,
            const std::optional<SumOrder>& order, const Findings& findings) {
  using Scope = Selection::Scope;
  const Selection selection = parse_selection(options.kernel);
  Search searcher(problem, device, options, order, findings);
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
