#include "planner/steps.h"

#include <algorithm>
#include <cmath>

#include "core/math.h"
#include "kernels/finish/reduce/spec.h"
#include "kernels/prepare/bytes/spec.h"
#include "kernels/prepare/convert/spec.h"
#include "kernels/prepare/pack/spec.h"
#include "kernels/prepare/split_fp32/spec.h"
#include "layout/lines.h"
#include "planner/families.h"

namespace mygemm::planner {
namespace {

constexpr double kScratchAlignment = 256;
/// Panels start at multiples of this, which keeps an aligned matrix aligned and its tiles whole.
constexpr std::int64_t kPanelUnit = 256;
/// Or of this, where memory is so short that nothing else will do.
constexpr std::int64_t kSmallestPanel = 128;
/// When memory is short, a panel can shrink only in M and N. With this bound on K, the smallest one
/// of split float32 takes 24 MiB.
constexpr std::int64_t kLongestSplitPanel = 16384;

double aligned_bytes(double elements, DType dtype) {
  return std::ceil(elements * size_of(dtype) / kScratchAlignment) * kScratchAlignment;
}

/// The pack step keeps the direction of 16-bit lines, and turns 8-bit ones along K.
Matrix packed_matrix(DType dtype, const layout::Lines& source) {
  return is_16_bit_float(dtype) ? pack::packed_matrix(dtype, source)
                                : bytes::planes_of(dtype, source);
}

double packed_bytes(const layout::Lines& source, DType dtype) {
  if (!is_16_bit_float(dtype)) return aligned_bytes(bytes::scratch_bytes(source), DType::u8);
  const layout::Lines lines = pack::packed_lines(source);
  return aligned_bytes(
      static_cast<double>(lines.entries) * static_cast<double>(lines.count * lines.pitch), dtype);
}

double packed_bytes(const split_fp32::Footprint& footprint) {
  return aligned_bytes(footprint.plane_bytes + footprint.ledger_bytes, DType::u8);
}

/// False if the extent is one unit already.
bool halve(std::int64_t& extent, std::int64_t unit) {
  if (extent <= unit) return false;
  extent = round_up(ceil_div(extent, 2), unit);
  return true;
}

/// Cuts `whole` into as few equal panels as still fit, which `extent` does.
template <class Fits>
void grow(std::int64_t& extent, std::int64_t whole, std::int64_t longest, const Fits& fits) {
  std::int64_t enough = ceil_div(whole, extent);
  for (std::int64_t too_few = enough / 2; too_few + 1 < enough;) {
    const std::int64_t panels = (too_few + enough) / 2;
    const std::int64_t before = extent;
    extent = smaller(round_up(ceil_div(whole, panels), kPanelUnit), whole);
    if (extent <= longest && fits()) {
      enough = panels;
    } else {
      too_few = panels;
      extent = before;
    }
  }
}

/// Each panel of K adds to D in place. A scaled product's D is too narrow for that.
bool may_cut_k(const Problem& problem, const Plan& plan) {
  if (cuts_into_bytes(problem, plan)) return true;
  return rules_of(plan.family).steps.k_panels && !problem.scaled() &&
         (plan.schedule.reduces_in_scratch() || !is_integer(problem.dtype()));
}

std::int64_t longest_panel_k(const Problem& problem, const Plan& plan) {
  if (cuts_into_bytes(problem, plan) && problem.dtype() == DType::i64) {
    return bytes::kLongestInt64Slice * plan.schedule.splits;
  }
  const bool splits_operands =
      plan.family == Family::pieces &&
      split_fp32::keeps_ledger(split_fp32::kVariants[plan.schedule.variant].scheme);
  return splits_operands ? kLongestSplitPanel : kMaxExtent;
}

/// Halving K halves both copies, for one more pass over D. Halving M or N halves one, and the other
/// is made twice.
bool prefers_shorter_k(const Problem& panel, const ScratchParts& parts) {
  if (parts.partial_sums > 0) return parts.partial_sums < parts.total() / 4;
  const double pass = 2 * static_cast<double>(panel.m * panel.n) * size_of(panel.d.dtype);
  const auto [less, more] = std::minmax(parts.packed_a, parts.packed_b);
  return pass * more < 2 * less * parts.total();
}

/// A mirrored panel stays square, so that it lies either on the diagonal or wholly to one side.
bool halve_outputs(Plan& plan, bool rows_first, std::int64_t unit) {
  if (plan.mirror) return halve(plan.panel_m, unit) && halve(plan.panel_n, unit);
  return halve(rows_first ? plan.panel_m : plan.panel_n, unit) ||
         halve(rows_first ? plan.panel_n : plan.panel_m, unit);
}

}  // namespace

Problem fold_batch(const Problem& problem) {
  if (problem.batch <= 1 || problem.b.strides.batch != 0 || problem.structure != Structure::dense ||
      problem.batch * problem.m > kMaxExtent) {
    return problem;
  }
  Problem folded = problem;
  folded.batch = 1;
  folded.m = problem.batch * problem.m;
  for (Matrix* matrix : {&folded.a, &folded.c, &folded.d}) {
    if (matrix == &folded.c && !problem.has_c) continue;
    Strides& strides = matrix->strides;
    if (problem.m == 1) strides.row = strides.batch;
    if (strides.batch != problem.m * strides.row) return problem;
    strides.batch = 0;
  }
  return folded;
}

Problem first_panel(const Problem& problem, const Plan& plan) {
  Problem panel = problem;
  panel.batch = plan.panel_batch;
  panel.m = plan.panel_m;
  panel.n = plan.panel_n;
  panel.k = plan.panel_k;
  // The plan must suit every panel, and a later one starts wherever its first entry does.
  for (Matrix* operand : {&panel.a, &panel.b}) {
    const std::int64_t bytes = panel.batch * operand->strides.batch * size_of(operand->dtype);
    if (panel.batch < problem.batch && bytes % kVectorBytes != 0) operand->aligned = false;
  }
  return panel;
}

bool converts(const Problem& panel, const Plan& plan) {
  if (panel.dtype() == DType::c128) return plan.family == Family::mma;
  return (panel.is_mixed() || is_8_bit_float(panel.dtype())) && plan.family != Family::naive &&
         plan.family != Family::pieces;
}

bool cuts_into_bytes(const Problem& panel, const Plan& plan) {
  return bytes::is_wide_integer(panel.dtype()) &&
         (plan.family == Family::mma || plan.family == Family::pieces);
}

bool copies_a(const Problem& panel, const Plan& plan) {
  return plan.pack_a || cuts_into_bytes(panel, plan);
}

bool copies_b(const Problem& panel, const Plan& plan) {
  return plan.pack_b || cuts_into_bytes(panel, plan);
}

int positions(const Problem& panel, const Plan& plan) {
  return cuts_into_bytes(panel, plan) ? size_of(panel.dtype()) : 1;
}

bool ends_in_reduce(const Problem& panel, const Plan& plan) {
  if (plan.schedule.reduces_in_scratch() || plan.mirror || cuts_into_bytes(panel, plan))
    return true;
  if (plan.family == Family::pieces) return !split_fp32::finishes(panel);
  if (panel.scaled()) return plan.family != Family::naive;
  return panel.dtype() == DType::c128 && converts(panel, plan) &&
         (panel.has_c || panel.d.strides.col != 1);
}

Problem kernel_problem(const Problem& panel, const Plan& plan) {
  Problem seen = cuts_into_bytes(panel, plan) ? bytes::lowest_product(panel) : panel;
  if (plan.pack_a) seen.a = packed_matrix(panel.a.dtype, layout::lines_of_a(panel));
  if (plan.pack_b) seen.b = packed_matrix(panel.b.dtype, layout::lines_of_b(panel)).transposed();
  if (ends_in_reduce(panel, plan)) {
    seen.d = reduce::partial_sums(seen);
    seen.has_c = false;
    seen.activation = Activation::none;
    seen.epilogue = EpilogueKind::linear;
    seen.scale_a = seen.scale_b = Scale::none;
  }
  return converts(panel, plan) ? conversion::converted(seen) : seen;
}

ScratchParts scratch_parts(const Problem& panel, const Plan& plan) {
  ScratchParts parts;
  const DType dtype = panel.dtype();
  if (copies_a(panel, plan)) parts.packed_a = packed_bytes(layout::lines_of_a(panel), dtype);
  if (copies_b(panel, plan)) parts.packed_b = packed_bytes(layout::lines_of_b(panel), dtype);
  if (plan.family == Family::pieces && split_fp32::takes(panel.compute_dtype())) {
    const split_fp32::Scheme scheme = split_fp32::kVariants[plan.schedule.variant].scheme;
    parts.packed_a = packed_bytes(split_fp32::footprint_of_a(scheme, panel));
    parts.packed_b = packed_bytes(split_fp32::footprint_of_b(scheme, panel));
  }
  if (converts(panel, plan)) {
    parts.packed_a = aligned_bytes(conversion::conversion_of_a(panel).bytes, DType::u8);
    parts.packed_b = aligned_bytes(conversion::conversion_of_b(panel).bytes, DType::u8);
  }
  if (ends_in_reduce(panel, plan)) {
    const bool in_bytes = cuts_into_bytes(panel, plan);
    const Matrix sums = reduce::partial_sums(in_bytes ? bytes::lowest_product(panel) : panel);
    const auto slices =
        static_cast<double>(panel.batch * plan.schedule.splits * positions(panel, plan));
    parts.partial_sums =
        aligned_bytes(slices * static_cast<double>(sums.strides.batch), sums.dtype);
  }
  return parts;
}

bool fit_panels(const Problem& problem, std::int64_t limit, std::optional<std::int64_t> panel_k,
                Plan& plan) {
  const bool is_float32 = problem.a.dtype == problem.b.dtype && split_fp32::takes(problem.dtype());
  if (is_float32 || (plan.family == Family::pieces && problem.is_mixed())) {
    limit = smaller(limit, kMaxFloat32ScratchBytes);
  }
  plan.panel_batch = problem.batch;
  plan.panel_m = problem.m;
  plan.panel_n = problem.n;
  plan.panel_k = panel_k.value_or(problem.k);
  if (const std::int64_t panels = ceil_div(problem.k, longest_panel_k(problem, plan));
      panels > 1 && !panel_k) {
    plan.panel_k = round_up(ceil_div(problem.k, panels), kPanelUnit);
  }
  const bool k_is_free = !panel_k && may_cut_k(problem, plan);
  const auto fits = [&] {
    const double bytes = scratch_parts(first_panel(problem, plan), plan).total();
    if (bytes > static_cast<double>(limit)) return false;
    plan.scratch_bytes = static_cast<std::int64_t>(bytes);
    return true;
  };
  if (fits()) return true;
  do {
    const Problem panel = first_panel(problem, plan);
    const ScratchParts parts = scratch_parts(panel, plan);
    const bool rows_first =
        parts.packed_a == parts.packed_b ? panel.m >= panel.n : parts.packed_a > parts.packed_b;
    const bool shrank =
        halve(plan.panel_batch, 1) ||
        (k_is_free && prefers_shorter_k(panel, parts) && halve(plan.panel_k, kPanelUnit)) ||
        halve_outputs(plan, rows_first, kPanelUnit) ||
        halve_outputs(plan, rows_first, kSmallestPanel);
    if (!shrank) return false;
  } while (!fits());

  // Each panel has launches of its own, so an axis that halving has cut too often grows back.
  if (k_is_free) grow(plan.panel_k, problem.k, longest_panel_k(problem, plan), fits);
  if (!plan.mirror) {
    grow(plan.panel_m, problem.m, kMaxExtent, fits);
    grow(plan.panel_n, problem.n, kMaxExtent, fits);
  }
  return true;
}

}  // namespace mygemm::planner
