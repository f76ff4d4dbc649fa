#include "planner/search.h"

#include <optional>

#include "core/math.h"
#include "kernels/prepare/convert/spec.h"
#include "kernels/prepare/split_fp32/spec.h"
#include "kernels/scaled/spec.h"
#include "layout/k_slice.h"
#include "layout/lines.h"
#include "planner/cost.h"
#include "planner/families.h"
#include "planner/names.h"
#include "planner/steps.h"

namespace mygemm::planner {
namespace {

/// Below this, a whole wave of tiles takes little longer than the tail's launch would.
constexpr std::int64_t kShortestTailK = 512;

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

 private:
  const Problem& oriented(const Plan& plan) const {
    return plan.transpose ? transposed_ : problem_;
  }

  bool can_pack(const Plan& plan) const {
    return (is_16_bit_float(dtype_) || size_of(dtype_) == 1) && problem_.k > 0 &&
           !converts(problem_, plan);
  }

  /// A family with no other use for transposing does so to make a column-major D row-major, which
  /// is how it stores best.
  bool turns_to_rows() const {
    const bool column_major =
        problem_.m > 1 && problem_.n > 1 &&
        layout::lines_of_output(problem_.d, problem_).major == layout::Major::mn;
    return order_ && is_complex(dtype_) ? order_->transposed : column_major;
  }

  void try_layouts(Plan plan) {
    const Steps& steps = rules_of(plan.family).steps;
    const bool may_pack = steps.pack && can_pack(plan);
    const auto may_gain = [](const layout::Lines& lines) {
      return !lines.vectorizable() || (lines.element_bytes == 1 && lines.major != layout::Major::k);
    };
    for (const bool transpose : {false, true}) {
      if (!steps.transpose && transpose != turns_to_rows()) continue;
      plan.transpose = transpose;
      const bool a_may = may_pack && may_gain(layout::lines_of_a(oriented(plan)));
      const bool b_may = may_pack && may_gain(layout::lines_of_b(oriented(plan)));
      // Most packing first: its refusal is the one that no step can mend, and so the one to report.
      for (const int packs : {3, 2, 1, 0}) {
        plan.pack_a = (packs & 1) != 0;
        plan.pack_b = (packs & 2) != 0;
        if ((a_may || !plan.pack_a) && (b_may || !plan.pack_b)) try_schedules(plan);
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

    const int least = scaled::least_splits(problem_);
    if (!try_plan(plain) && !rules.steps.k_panels && least == 1) return;
    if (rules.steps.clusters) {
      for (const Multicast multicast : {Multicast::a, Multicast::b}) {
        try_schedule(1, Reduction::scratch, multicast);
      }
    }
    if (rules.steps.tail) try_tails(plain);
    if (!rules.steps.split || order_) return;

    // Splitting pays only by filling a GPU, or a last wave, that the tiles leave partly idle.
    const double fill = rules.splits_to_fill(oriented(plain), plain.schedule.variant, device_);
    const auto most = static_cast<int>(layout::max_splits(problem_.k) / 2);
    if (rules.steps.clusters) {
      for (const int splits : {2, 3, 4, 6, 8}) {
        if (splits > most || splits > 3 * fill) break;
        for (const Multicast multicast : {Multicast::none, Multicast::a, Multicast::b}) {
          try_schedule(splits, Reduction::cluster, multicast);
        }
      }
    }
    int previous = least;
    if (previous > 1) try_schedule(previous, Reduction::scratch);
    for (const double waves : {0.25, 0.5, 1.0, 2.0, 3.0, 4.0}) {
      const int splits = smaller(static_cast<int>(waves * fill), most);
      if (splits > previous) try_schedule(previous = splits, Reduction::scratch);
    }
  }

  void try_tails(Plan plan) {
    const FamilyRules& rules = rules_of(plan.family);
    const bool has_waves = rules.splits_to_fill(oriented(plan), plan.schedule.variant, device_) < 1;
    if (!has_waves || problem_.k < kShortestTailK) return;
    plan.schedule.tail = true;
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

  const char* step_refusal(const Plan& plan) const {
    const Steps& steps = rules_of(plan.family).steps;
    const Schedule& schedule = plan.schedule;
    const bool packs = plan.pack_a || plan.pack_b;
    const bool clusters = schedule.multicast != Multicast::none || schedule.reduces_in_cluster();
    if ((plan.transpose && !steps.transpose && !turns_to_rows()) || (packs && !steps.pack) ||
        (schedule.splits > 1 && !steps.split) || (clusters && !steps.clusters) ||
        (schedule.tail && !steps.tail)) {
      return "this family does not have one of those steps";
    }
    if (packs && !can_pack(plan)) {
      return "only 8- and 16-bit operands that are neither empty nor converted are packed";
    }
    if (problem_.k == 0 && cuts_into_bytes(problem_, plan)) return "there are no bytes when K = 0";
    if (plan.family != Family::naive && schedule.splits < scaled::least_splits(problem_)) {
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
    }
    if (rules_of(plan.family).summation == Summation::tensor_core && dtype_ == DType::f32 &&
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
    if (dtype_ == DType::c128 && converts(problem, plan) &&
        larger(problem.n, problem.k) > kMaxExtent / 2) {
      return "as a real product, N or K would pass 2^31";
    }
    // Real sums come out symmetric by themselves. In the invariant mode a row's bits come first.
    plan.mirror =
        problem.structure != Structure::dense && is_complex(dtype_) && !options_.batch_invariant;
    std::optional<std::int64_t> panel_k;
    if (order_) panel_k = order_->panel_k == 0 ? problem.k : order_->panel_k;
    const bool fits = fit_panels(problem, options_.scratch_limit, panel_k, plan);
    const Problem panel = first_panel(problem, plan);
    const Problem seen = kernel_problem(panel, plan);
    if (const char* reason = rules.refusal(seen, plan.schedule, device_)) return reason;
    if (const char* reason = option_refusal(plan)) return reason;
    if (!fits) return "it needs more scratch memory than can be had";

    if (const char* reason = edge_refusal(problem, panel, plan)) return reason;

    const std::int64_t k_panels = panel.k == problem.k ? 1 : ceil_div(problem.k, panel.k);
    const auto down = static_cast<double>(ceil_div(problem.m, panel.m));
    const double across =
        plan.mirror ? (down + 1) / 2 : static_cast<double>(ceil_div(problem.n, panel.n));
    const double panels =
        static_cast<double>(ceil_div(problem.batch, panel.batch) * k_panels) * down * across;
    plan.microseconds = panels * panel_cost(panel, seen, plan, device_, fitted_constants());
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
    if (rules.answers_for != nullptr && !rules.answers_for(problem.compute_dtype())) continue;
    for (std::size_t variant = 0; variant < rules.variants.size(); ++variant) {
      Plan plan;
      plan.family = rules.family;
      plan.schedule.variant = static_cast<int>(variant);
      searcher.try_variant(plan, true);
    }
  }
}

}  // namespace mygemm::planner
