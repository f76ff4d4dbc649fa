#include "planner/steps.h"

#include <algorithm>
#include <cmath>

#include "core/math.h"
#include "kernels/finish/reduce/spec.h"
#include "kernels/hopper/spec.h"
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

/// The pack step keeps the direction of 16-bit lines, and makes 8-bit ones K-major.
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

/// The size of A's copy, or of B's.
double copy_bytes(const Problem& panel, const Plan& plan, bool is_a) {
  const Prepare prepare = is_a ? plan.prepare_a : plan.prepare_b;
  if (prepare == Prepare::none) return 0;
  if (prepare == Prepare::convert) {
    return aligned_bytes(
        (is_a ? conversion::conversion_of_a : conversion::conversion_of_b)(panel).bytes, DType::u8);
  }
  if (const auto scheme = scheme_of(plan)) {
    const split_fp32::Footprint footprint =
        (is_a ? split_fp32::footprint_of_a : split_fp32::footprint_of_b)(*scheme, panel);
    return aligned_bytes(footprint.term_bytes + footprint.ledger_bytes, DType::u8);
  }
  return packed_bytes((is_a ? layout::lines_of_a : layout::lines_of_b)(panel), panel.dtype());
}

/// What an operand must go through, if anything, for the plan's kernel to multiply it.
Prepare needed_for(const Problem& problem, const Plan& plan, bool is_a) {
  const DType dtype = problem.dtype();
  const hopper::Variant* variant = hopper_variant(plan);
  if (bytes::is_wide_integer(dtype) && (plan.family == Family::mma || variant != nullptr)) {
    return Prepare::bytes;
  }
  if (variant != nullptr) {
    const layout::Lines lines = (is_a ? layout::lines_of_a : layout::lines_of_b)(problem);
    const bool splits = variant->scheme() && split_fp32::takes(problem.compute_dtype()) &&
                        (is_complex(dtype) || !hopper::reads_in_place(*variant, lines, is_a));
    return splits ? Prepare::split_fp32 : Prepare::none;
  }
  const bool converts = dtype == DType::c128 ? plan.family == Family::mma
                                             : (problem.is_mixed() || is_8_bit_float(dtype)) &&
                                                   plan.family != Family::naive;
  if (!converts) return Prepare::none;
  const conversion::Kind kind =
      (is_a ? conversion::conversion_of_a : conversion::conversion_of_b)(problem).kind;
  return kind == conversion::Kind::unchanged ? Prepare::none : Prepare::convert;
}

/// Whether the plan's kernel has the problem's epilogue.
bool kernel_finishes(const Problem& problem, const Plan& plan) {
  if (plan.prepare() == Prepare::bytes) return false;
  if (const hopper::Variant* variant = hopper_variant(plan))
    return hopper::finishes(*variant, problem);
  if (problem.epilogue != EpilogueKind::linear)
    return problem.scaled() && plan.family == Family::naive;
  return !is_complex(problem.dtype()) || plan.prepare() == Prepare::none ||
         conversion::finishes_as_real(problem);
}

bool is_triangle(const Plan& plan) {
  const hopper::Variant* variant = hopper_variant(plan);
  return variant != nullptr && variant->form == hopper::Form::triangle;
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

/// Each panel of K adds to D in place. A 16-bit or scaled product's D is too narrow for that.
bool may_cut_k(const Problem& problem, const Plan& plan) {
  if (plan.prepare() == Prepare::bytes || plan.prepare() == Prepare::split_fp32) return true;
  return plan.family == Family::wgmma && plan.schedule.reduces_in_scratch() &&
         is_integer(problem.dtype()) && !problem.scaled();
}

std::int64_t longest_panel_k(const Problem& problem, const Plan& plan) {
  if (plan.prepare() == Prepare::bytes && problem.dtype() == DType::i64) {
    return bytes::kLongestInt64Slice * plan.schedule.scratch_slices();
  }
  const hopper::Variant* variant = hopper_variant(plan);
  return variant != nullptr && variant->has_terms() ? kLongestSplitPanel : kMaxExtent;
}

/// Halving K halves both copies, for one more pass over D. Halving M or N halves one, and the other
/// is made twice.
bool prefers_shorter_k(const Problem& panel, const ScratchParts& parts) {
  if (parts.sums > 0) return parts.sums < parts.total() / 4;
  const double pass = 2 * static_cast<double>(panel.m * panel.n) * size_of(panel.d.dtype);
  const auto [less, more] = std::minmax(parts.a, parts.b);
  return pass * more < 2 * less * parts.total();
}

/// A mirrored panel stays square, so that it lies either on the diagonal or wholly to one side. A
/// triangle stays whole.
bool halve_outputs(Plan& plan, bool rows_first, std::int64_t unit) {
  if (is_triangle(plan)) return false;
  if (plan.finish == Finish::mirror) return halve(plan.panel_m, unit) && halve(plan.panel_n, unit);
  return halve(rows_first ? plan.panel_m : plan.panel_n, unit) ||
         halve(rows_first ? plan.panel_n : plan.panel_m, unit);
}

}  // namespace

Problem fold_batch(const Problem& problem) {
  if (problem.batch <= 1 || problem.grouped() || problem.b.strides.batch != 0 ||
      problem.structure != Structure::dense || problem.batch * problem.m > kMaxExtent) {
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

void add_needed_steps(const Problem& problem, const Options& options, Plan& plan) {
  if (plan.prepare_a == Prepare::none) plan.prepare_a = needed_for(problem, plan, true);
  if (plan.prepare_b == Prepare::none) plan.prepare_b = needed_for(problem, plan, false);
  const bool finishes = kernel_finishes(problem, plan);
  plan.passes = problem.gated() && !finishes ? 2 : 1;
  if (plan.prepare() == Prepare::bytes) plan.passes = size_of(problem.dtype());
  plan.finish = finishes && !plan.schedule.reduces_in_scratch() ? Finish::none : Finish::reduce;
  // The real sums of a matrix times its own transpose come out symmetric by themselves. For complex
  // ones in the invariant mode, a row's bits come first.
  const bool mirrors = problem.structure == Structure::symmetric ||
                       (problem.structure != Structure::dense && is_complex(problem.dtype()) &&
                        !options.batch_invariant);
  if (mirrors && (!is_triangle(plan) || plan.finish != Finish::none)) plan.finish = Finish::mirror;
}

Problem before_finish(const Problem& panel, const Plan& plan) {
  if (plan.finish == Finish::none) return panel;
  Problem product = panel;
  product.d = reduce::partial_sums(panel);
  product.has_c = product.complex_factors = false;
  product.epilogue = EpilogueKind::linear;
  product.activation = Activation::none;
  if (!panel.has_block_scales()) product.scale_a = product.scale_b = Scale::none;
  return product;
}

Problem kernel_problem(const Problem& panel, const Plan& plan) {
  if (plan.prepare() == Prepare::bytes) return before_finish(bytes::lowest_product(panel), plan);
  Problem seen = before_finish(panel, plan);
  const bool copies_a = plan.prepare_a != Prepare::none;
  const bool copies_b = plan.prepare_b != Prepare::none;
  if (plan.prepare() == Prepare::convert) return conversion::converted(seen);
  if (const auto scheme = scheme_of(plan); scheme && plan.prepare() == Prepare::split_fp32) {
    return split_fp32::product_of(*scheme, seen, copies_a, copies_b);
  }
  if (copies_a) seen.a = packed_matrix(panel.a.dtype, layout::lines_of_a(panel));
  if (copies_b) seen.b = packed_matrix(panel.b.dtype, layout::lines_of_b(panel)).transposed();
  return seen;
}

ScratchParts scratch_parts(const Problem& panel, const Plan& plan) {
  ScratchParts parts{copy_bytes(panel, plan, true), copy_bytes(panel, plan, false)};
  if (plan.finish != Finish::none) {
    const bool in_bytes = plan.prepare() == Prepare::bytes;
    const Matrix sums = reduce::partial_sums(in_bytes ? bytes::lowest_product(panel) : panel);
    const auto slices =
        static_cast<double>(panel.batch * plan.schedule.scratch_slices() * plan.passes);
    parts.sums = aligned_bytes(slices * static_cast<double>(sums.strides.batch), sums.dtype);
  }
  return parts;
}

bool fit_panels(const Problem& problem, std::int64_t limit, std::optional<std::int64_t> panel_k,
                Plan& plan) {
  const bool is_float32 = problem.a.dtype == problem.b.dtype && split_fp32::takes(problem.dtype());
  if (is_float32 || plan.prepare() == Prepare::split_fp32) {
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
    const ScratchParts parts = scratch_parts(first_panel(problem, plan), plan);
    if (parts.total() > static_cast<double>(limit)) return false;
    plan.scratch_b = static_cast<std::int64_t>(parts.a);
    plan.scratch_sums = static_cast<std::int64_t>(parts.a + parts.b);
    plan.scratch_bytes = static_cast<std::int64_t>(parts.total());
    return true;
  };
  if (fits()) return true;
  do {
    const Problem panel = first_panel(problem, plan);
    const ScratchParts parts = scratch_parts(panel, plan);
    const bool rows_first = parts.a == parts.b ? panel.m >= panel.n : parts.a > parts.b;
    const bool shrank = halve(plan.panel_batch, 1) ||
                        (k_is_free && (is_triangle(plan) || prefers_shorter_k(panel, parts)) &&
                         halve(plan.panel_k, kPanelUnit)) ||
                        halve_outputs(plan, rows_first, kPanelUnit) ||
                        halve_outputs(plan, rows_first, kSmallestPanel);
    if (!shrank) return false;
  } while (!fits());

  // Each panel has launches of its own, so an axis that halving has cut too often grows back.
  if (k_is_free) grow(plan.panel_k, problem.k, longest_panel_k(problem, plan), fits);
  if (plan.finish != Finish::mirror) {
    grow(plan.panel_m, problem.m, kMaxExtent, fits);
    grow(plan.panel_n, problem.n, kMaxExtent, fits);
  }
  return true;
}

}  // namespace mygemm::planner
