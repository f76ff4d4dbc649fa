// The cost of a whole panel: the steps that prepare its operands, its products, and their end.
#include "kernels/prepare/bytes/spec.h"
#include "planner/cost.h"
#include "planner/cost_terms.h"
#include "planner/families.h"
#include "planner/steps.h"

namespace mygemm::planner {
namespace {

/// The steps for every dtype but the 16-bit floats, which scratch_steps_cost does not know.
double conversion_cost(const Problem& panel, const Plan& plan, const Device& device,
                       const FormatConstants& c) {
  const ScratchParts parts = scratch_parts(panel, plan);
  const double copies = parts.packed_a + parts.packed_b;
  double time = 0;
  if (converts(panel, plan)) {
    // Each operand has a launch, and its copy is twice its size.
    time += 2 * c.kernel_us + bytes_to_us(1.5 * copies, device) * c.convert_slowdown;
  } else if (plan.pack_a || plan.pack_b || cuts_into_bytes(panel, plan)) {
    time += c.kernel_us + bytes_to_us(2 * copies, device) * c.bytes_slowdown;
  }
  if (!ends_in_reduce(panel, plan)) return time;
  const double outputs = real(panel.batch) * real(panel.m * panel.n);
  if (plan.schedule.splits == 1) {
    const double moved = parts.partial_sums + outputs * size_of(panel.d.dtype);
    time += c.kernel_us + bytes_to_us(moved, device) * c.finish_slowdown;
  }
  if (panel.d.strides.col != 1 && panel.n > 1)
    time += bytes_to_us(4 * outputs, device) * c.transposed_finish;
  return time;
}

}  // namespace

double panel_cost(const Problem& panel, const Problem& seen, const Plan& plan, const Device& device,
                  const Constants& constants) {
  double time = 0;
  for (int position = 0; position < positions(panel, plan); ++position) {
    time += rules_of(plan.family)
                .microseconds(bytes::product_at(position, seen), plan.schedule, device, constants);
  }
  if (is_16_bit_float(panel.a.dtype) && is_16_bit_float(panel.b.dtype)) {
    return time + scratch_steps_cost(panel, plan, device, constants);
  }
  Plan unpacked = plan;
  unpacked.pack_a = unpacked.pack_b = false;
  return time + conversion_cost(panel, plan, device, constants.formats) +
         scratch_steps_cost(panel, unpacked, device, constants);
}

}  // namespace mygemm::planner
