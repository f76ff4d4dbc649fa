#include "planner/cost_pieces.h"

#include <algorithm>

#include "kernels/pieces/spec.h"
#include "planner/steps.h"

namespace mygemm::planner {
namespace {

using pieces::Footprint;
using pieces::Scheme;

// Measured on an H100, the only kind of GPU that runs these kernels.
constexpr double kCyclesPerUs = 1700;  // The clock that the power limit leaves.
constexpr double kMemoryShare = 0.85;  // Of the peak bandwidth.
constexpr double kKernelUs = 1.1;      // For each in a chain of dependent launches.
constexpr double kFillUs = 2;
constexpr double kCyclesPerLoadedByte = 0.003;
constexpr double kExposedShare = 0.4;
constexpr double kStoreCyclesPerColumn = 16;

double source_bytes(const Footprint& footprint, const Matrix& matrix, std::int64_t k) {
  return static_cast<double>(footprint.entries) * static_cast<double>(footprint.source_lines * k) *
         size_of(matrix.dtype);
}

/// What the survey and the split read and write of one operand.
double split_bytes(Scheme scheme, const Footprint& footprint, double source) {
  if (footprint.in_place) return 0;
  return (scheme == Scheme::fp16x3 ? 2 : 1) * source + footprint.plane_bytes;
}

double stage_cycles(const pieces::Variant& variant, Multicast multicast) {
  // Each of two consumers' instructions takes half a cycle for every column.
  const int instructions =
      variant.products() * variant.planes_a().line_bytes() / layout::PiecePlanes::kInstructionBytes;
  const int loaded =
      variant.planes_a().bytes(pieces::Variant::tile_m) / (multicast == Multicast::a ? 2 : 1) +
      variant.planes_b().bytes(variant.tile_n) / (multicast == Multicast::b ? 2 : 1);
  return instructions * variant.tile_n + kCyclesPerLoadedByte * loaded;
}

}  // namespace

double pieces_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                   const Constants& /*constants*/) {
  const pieces::Variant& variant = pieces::kVariants[schedule.variant];
  const Scheme scheme = variant.scheme;
  const Footprint a = pieces::footprint_of_a(scheme, problem);
  const Footprint b = pieces::footprint_of_b(scheme, problem);
  const double source_a = source_bytes(a, problem.a, problem.k);
  const double source_b = source_bytes(b, problem.b, problem.k);
  const double bytes_per_us = kMemoryShare * 1e3 * device.memory_gb_per_s;

  const double split = split_bytes(scheme, a, source_a) + split_bytes(scheme, b, source_b);
  const int kernels = 1 + (split > 0 ? 1 : 0) + (pieces::keeps_ledger(scheme) ? 2 : 0) +
                      (scheme == Scheme::fp16x3 ? 1 : 0);

  const wgmma::Division division =
      wgmma::divide(variant.as_wgmma(), pieces::real_sizes(problem), schedule, device);
  const double job_cycles = static_cast<double>(ceil_div(a.steps, schedule.splits)) *
                                stage_cycles(variant, schedule.multicast) +
                            kStoreCyclesPerColumn * variant.tile_n;
  const double outputs = static_cast<double>(problem.batch) * schedule.splits *
                         static_cast<double>(problem.m * problem.n);
  const double load_us = (a.in_place ? source_a : a.plane_bytes) / bytes_per_us +
                         (b.in_place ? source_b : b.plane_bytes) / bytes_per_us;
  const double store_us = outputs * size_of(problem.d.dtype) / bytes_per_us;
  // The consumers hold up to two stages, so only the others hide the latency of memory.
  const double multiply_us = static_cast<double>(division.rounds) * job_cycles / kCyclesPerUs +
                             kExposedShare * load_us / (variant.stages - 2);

  return kFillUs + kernels * kKernelUs + split / bytes_per_us +
         std::max(multiply_us, load_us + store_us);
}

double recast_cost(const Problem& panel, const Plan& plan, const Device& device) {
  if (!recasts(panel, plan)) return 0;
  // A copy is twice its source's size. Partial sums are counted here only if K is not split.
  const ScratchParts parts = scratch_parts(panel, plan);
  const double bytes = 1.5 * (parts.packed_a + parts.packed_b) +
                       (plan.schedule.splits == 1 ? 2 * parts.partial_sums : 0);
  return 2 * kKernelUs + bytes / (kMemoryShare * 1e3 * device.memory_gb_per_s);
}

}  // namespace mygemm::planner
