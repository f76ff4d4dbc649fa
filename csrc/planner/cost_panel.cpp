// The cost of a whole panel: the steps that prepare its operands, its products, and their end.
#include "kernels/prepare/bytes/spec.h"
#include "planner/cost.h"
#include "planner/cost_terms.h"
#include "planner/families.h"
#include "planner/steps.h"

namespace mygemm::planner {
namespace {

double prepare_cost(const Problem& panel, const Plan& plan, const Device& device,
                    const Constants& constants) {
  if (plan.prepare() == Prepare::none) return 0;
  if (is_16_bit_float(panel.compute_dtype())) return pack_cost(panel, plan, device, constants);
  const FormatConstants& c = constants.formats;
  const ScratchParts parts = scratch_parts(panel, plan);
  const double copies = parts.a + parts.b;
  if (plan.prepare() == Prepare::convert) {
    // Each operand has a launch, and its copy is twice its size.
    return 2 * c.kernel_us + bytes_to_us(1.5 * copies, device) * c.convert_slowdown;
  }
  const auto scheme = scheme_of(plan);
  if (!scheme) return c.kernel_us + bytes_to_us(2 * copies, device) * c.bytes_slowdown;

  // fp16x3 surveys its operands first. A ledger has to be cleared, and looked at afterwards.
  const int reads = *scheme == split_fp32::Scheme::fp16x3 ? 2 : 1;
  const double sources = (parts.a > 0 ? bytes_of(layout::lines_of_a(panel)) : 0) +
                         (parts.b > 0 ? bytes_of(layout::lines_of_b(panel)) : 0);
  return (reads + (split_fp32::keeps_ledger(*scheme) ? 2 : 0)) * c.kernel_us +
         bytes_to_us(reads * sources + copies, device) * c.split_slowdown;
}

double finish_cost(const Problem& panel, const Plan& plan, const Device& device,
                   const Constants& constants) {
  if (plan.finish == Finish::none) return 0;
  const FormatConstants& c = constants.formats;
  const double sums = scratch_parts(panel, plan).sums;
  const double outputs = real(panel.batch) * real(panel.m * panel.n);
  const bool in_columns =
      panel.d.strides.col != 1 && panel.n > 1 && !is_16_bit_float(panel.compute_dtype());
  const double columns = in_columns ? bytes_to_us(4 * outputs, device) * c.transposed_finish : 0;
  if (!plan.schedule.reduces_in_scratch()) {
    return columns + c.kernel_us +
           bytes_to_us(sums + outputs * size_of(panel.d.dtype), device) * c.finish_slowdown;
  }
  const ScratchConstants& split = constants.scratch;
  return columns + split.reduce_us + plan.schedule.splits * split.reduce_us_per_slice +
         bytes_to_us(sums, device) * split.reduce_slowdown;
}

}  // namespace

double panel_cost(const Problem& panel, const Problem& seen, const Plan& plan, const Device& device,
                  const Constants& constants) {
  const bool in_bytes = plan.prepare() == Prepare::bytes;
  double time = (in_bytes ? 1 : plan.passes) * prepare_cost(panel, plan, device, constants);
  for (int pass = 0; pass < plan.passes; ++pass) {
    time += rules_of(plan.family)
                .microseconds(in_bytes ? bytes::product_at(pass, seen) : seen, plan.schedule,
                              device, constants);
  }
  return time + finish_cost(panel, plan, device, constants);
}

}  // namespace mygemm::planner
