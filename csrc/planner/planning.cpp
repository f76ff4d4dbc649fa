#include "planner/planning.h"

#include "core/math.h"
#include "kernels/finish/reduce/spec.h"
#include "kernels/hopper/spec.h"
#include "kernels/prepare/split_fp32/spec.h"
#include "layout/groups.h"
#include "layout/k_slice.h"
#include "layout/lines.h"
#include "planner/cost/cost.h"
#include "planner/steps.h"

namespace mygemm::planner {
namespace {

/// A dependent launch gains a microsecond or two behind a kernel that allows it, as ours do. Behind
/// one of PyTorch's it loses about 0.3, which a short product cannot spare.
constexpr double kShortestEarlyStartUs = 40;

}  // namespace

Planning::Planning(const Problem& problem, const Device& device, const Options& options,
                   const std::optional<SumOrder>& order)
    : problem_(fold_batch(problem)),
      transposed_(problem_.transposed()),
      dtype_(problem.compute_dtype()),
      device_(device),
      options_(options),
      order_(order) {}

/// Of a gate and up that one kernel multiplies together, neither is packed.
bool Planning::can_pack(const Plan& plan, bool is_b) const {
  const hopper::Variant* variant = hopper_variant(plan);
  if (is_b && variant != nullptr && variant->form == hopper::Form::gated) return false;
  if ((is_b ? oriented(plan).b : oriented(plan).a).is_quantized()) return false;
  return problem_.k > 0 && !problem_.grouped() &&
         (is_8_bit_float(dtype_) ? variant != nullptr
                                 : is_16_bit_float(dtype_) || size_of(dtype_) == 1);
}

/// A family with no other use for transposing does so to make a column-major D row-major, which
/// is how it stores best.
bool Planning::turns_to_rows() const {
  const bool column_major =
      problem_.m > 1 && problem_.n > 1 &&
      layout::lines_of_output(problem_.d, problem_).major == layout::Major::mn;
  return order_ && is_complex(dtype_) ? order_->transposed : column_major;
}

/// The lower triangle of a transposed product would be the caller's upper one. No kernel cuts
/// N, nor gathers B, except that wgmma takes a quantised weight as A.
bool Planning::can_orient(const Steps& steps, bool transpose) const {
  if (problem_.structure == Structure::symmetric) return !transpose;
  if (problem_.quantized()) return transpose == steps.transpose;
  if (problem_.grouped()) return transpose == (problem_.cut == Cut::n);
  return steps.transpose || transpose == turns_to_rows();
}

const char* Planning::group_refusal(const Plan& plan) const {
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
  return layout::most_tile_rows(problem, tile_m) > kMaxExtent / ceil_div(problem.n, kNarrowestTile)
             ? "there are too many tiles to number"
             : nullptr;
}

const char* Planning::step_refusal(const Plan& plan) const {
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
    if (plan.transpose && variant->form == hopper::Form::gated) return "the gate and up must be B";
  }
  if ((packs_a && !can_pack(plan, false)) || (packs_b && !can_pack(plan, true))) {
    return "only 8- and 16-bit operands that are neither empty, converted nor gated are packed";
  }
  if (plan.family != Family::naive && schedule.scratch_slices() < reduce::least_splits(problem_)) {
    return "over so long a slice of K, the 32-bit sums of a scaled product could overflow";
  }
  if (schedule.splits > layout::max_splits(problem_.k)) return "K is too short for so many slices";
  return nullptr;
}

const char* Planning::option_refusal(const Plan& plan) const {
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
const char* Planning::edge_refusal(const Problem& problem, const Problem& panel,
                                   const Plan& plan) const {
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

const char* Planning::complete(Plan& plan) const {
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

}  // namespace mygemm::planner
