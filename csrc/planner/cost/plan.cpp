// The cost of a whole plan: the steps that prepare its operands, its products, and their end.
#include "kernels/prepare/bytes/spec.h"
#include "kernels/prepare/pack/spec.h"
#include "planner/cost/cost.h"
#include "planner/cost/terms.h"
#include "planner/families.h"
#include "planner/steps.h"

namespace mygemm::planner {
namespace {

double pack_us(layout::Lines lines, double copy_bytes, const Device& device,
               const Constants& constants) {
  const StepConstants& c = constants.steps;
  if (copy_bytes == 0) return 0;
  if (lines.step == 1 && !pack::transposes(lines)) {
    return bytes_to_us(
               lines.bytes() + copy_bytes * slowdown_for(copy_bytes, constants.memory.cached_read,
                                                         1, constants.memory),
               device) *
           c.pack_slowdown;
  }
  // A tile takes the same time however little of it the operand fills.
  lines.length = round_up(lines.length, pack::kTileSide);
  lines.count = round_up(lines.count, pack::kTileSide);
  return c.launch_us + bytes_to_us(2 * lines.bytes(), device) * c.transpose_slowdown;
}

double prepare_cost(const Problem& panel, const Plan& plan, const Device& device,
                    const Constants& constants) {
  if (plan.prepare() == Prepare::none) return 0;
  const StepConstants& c = constants.steps;
  const ScratchParts parts = scratch_parts(panel, plan);
  const layout::Lines a = layout::lines_of_a(panel);
  const layout::Lines b = layout::lines_of_b(panel);
  if (is_16_bit_float(panel.compute_dtype())) {
    return c.launch_us + pack_us(a, parts.a, device, constants) +
           pack_us(b, parts.b, device, constants);
  }
  const double sources = (parts.a > 0 ? a.bytes() : 0) + (parts.b > 0 ? b.bytes() : 0);
  const auto scheme = scheme_of(plan);
  if (!scheme || plan.prepare() != Prepare::split_fp32) {
    return (plan.prepare() == Prepare::convert ? 2 : 1) * c.launch_us +
           bytes_to_us(sources + parts.a + parts.b, device) * c.convert_slowdown;
  }
  // fp16x3 surveys its operands first. A ledger has to be cleared, and looked at afterwards.
  const int reads = *scheme == split_fp32::Scheme::fp16x3 ? 2 : 1;
  return (reads + (split_fp32::keeps_ledger(*scheme) ? 2 : 0)) * c.launch_us +
         bytes_to_us(reads * sources + parts.a + parts.b, device) * c.split_slowdown;
}

double finish_cost(const Problem& panel, const Plan& plan, const Device& device,
                   const Constants& constants) {
  if (plan.finish == Finish::none) return 0;
  const StepConstants& c = constants.steps;
  const double outputs = outputs_of(panel);
  const bool in_columns =
      panel.d.strides.col != 1 && panel.n > 1 && !is_16_bit_float(panel.compute_dtype());
  return c.reduce_us + plan.schedule.splits * c.slice_us +
         bytes_to_us((scratch_parts(panel, plan).sums + outputs * size_of(panel.d.dtype)) *
                             c.reduce_slowdown +
                         (in_columns ? 4 * outputs * c.column_slowdown : 0),
                     device);
}

double panel_count(const Problem& problem, const Problem& panel, const Plan& plan) {
  const double down = ceil_ratio(real(problem.m), real(panel.m));
  const double across =
      plan.finish == Finish::mirror ? (down + 1) / 2 : ceil_ratio(real(problem.n), real(panel.n));
  const double deep = panel.k == problem.k ? 1 : ceil_ratio(real(problem.k), real(panel.k));
  return ceil_ratio(real(problem.batch), real(panel.batch)) * down * across * deep;
}

}  // namespace

double plan_cost(const Problem& problem, const Problem& panel, const Problem& seen,
                 const Plan& plan, const Device& device, const Constants& constants) {
  if (problem.quantized()) return quantized_cost(problem, plan, device);
  if (problem.grouped()) return grouped_cost(problem, plan, device, constants);
  CostFunction* const kernel_cost = rules_of(plan.family).microseconds;
  double time = prepare_cost(panel, plan, device, constants);
  if (plan.prepare() == Prepare::bytes) {
    for (int pass = 0; pass < plan.passes; ++pass) {
      time += kernel_cost(bytes::product_at(pass, seen), plan.schedule, device, constants);
    }
  } else {
    time = plan.passes * (time + kernel_cost(seen, plan.schedule, device, constants));
  }
  return panel_count(problem, panel, plan) * (time + finish_cost(panel, plan, device, constants));
}

}  // namespace mygemm::planner
