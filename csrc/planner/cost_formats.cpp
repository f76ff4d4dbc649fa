#include "planner/cost_formats.h"

#include <algorithm>
#include <cmath>

#include "kernels/prepare/split_fp32/spec.h"
#include "planner/cost_terms.h"

namespace mygemm::planner {
namespace {

using split_fp32::Scheme;

/// What one operand asks of memory.
struct Traffic {
  double to_split;  ///< Read and written by the survey and the split.
  double to_load;   ///< By the product.
  bool straddles;   ///< Its lines are read in place, and do not start on cache lines.
};

Traffic traffic_of(Scheme scheme, const layout::Lines& lines,
                   const split_fp32::Footprint& footprint) {
  const double source = bytes_of(lines);
  if (split_fp32::is_8_bit(scheme) || footprint.in_place) {
    return {0, source, lines.pitch * lines.element_bytes % 128 != 0};
  }
  return {(scheme == Scheme::fp16x3 ? 2 : 1) * source + footprint.plane_bytes,
          footprint.plane_bytes, false};
}

/// Cycles for which one stage keeps the Tensor Cores busy.
double multiply_cycles(const split_fp32::Variant& variant, bool is_fed, const FormatConstants& c) {
  double slowdown = 1;
  if (variant.scheme == Scheme::tf32) slowdown = is_fed ? c.fed_multiply : c.tf32_multiply;
  if (variant.scheme == Scheme::int8) slowdown = c.int8_multiply;
  if (variant.scheme == Scheme::fp8) slowdown = c.fp8_multiply;
  // A consumer's instruction takes half a cycle for every column.
  const int instructions =
      variant.products() * variant.planes_a().line_bytes() / layout::TermPlanes::kInstructionBytes;
  return instructions * variant.consumers() * variant.tile_n / 2.0 * c.multiply * slowdown;
}

/// What one block asks for of one operand in a stage.
double stage_bytes(const layout::TermPlanes& planes, double lines, const Traffic& traffic,
                   bool multicast, const FormatConstants& c) {
  return lines * planes.terms * planes.line_bytes() * (traffic.straddles ? 1 + c.odd_pitch : 1) /
         (multicast ? 2 : 1);
}

double epilogue_cycles(const split_fp32::Variant& variant, const Problem& sizes,
                       const FormatConstants& c) {
  double column = size_of(sizes.d.dtype) == 2 ? c.narrow_column : c.word_column;
  if (split_fp32::is_row_major(sizes) && sizes.n % 8 != 0) column += c.skewed_column;
  const double rows = std::min(real(variant.tile_m), real(sizes.m));
  return c.job_latency + column * std::min(real(variant.tile_n), real(sizes.n)) * rows / 128;
}

}  // namespace

double pieces_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                   const Constants& constants) {
  const FormatConstants& c = constants.formats;
  const split_fp32::Variant& variant = split_fp32::kVariants[schedule.variant];
  const Scheme scheme = variant.scheme;
  const layout::Lines lines_a = layout::lines_of_a(problem);
  const Traffic a = traffic_of(scheme, lines_a, split_fp32::footprint_of_a(scheme, problem));
  const Traffic b =
      traffic_of(scheme, layout::lines_of_b(problem), split_fp32::footprint_of_b(scheme, problem));
  const double to_split = a.to_split + b.to_split;
  const int other_kernels = (to_split > 0 ? 1 : 0) + (split_fp32::keeps_ledger(scheme) ? 2 : 0) +
                            (scheme == Scheme::fp16x3 ? 1 : 0);
  const double preparation =
      other_kernels * c.kernel_us + bytes_to_us(to_split, device) * c.split_slowdown;

  const Problem sizes = split_fp32::real_sizes(problem);
  const hopper::Division division = hopper::divide(variant.as_wgmma(), sizes, schedule, device);
  const double stages = ceil_ratio(ceil_ratio(real(sizes.k), hopper::kTileK), schedule.splits) *
                        variant.stages_per_step();
  const double blocks = real(division.jobs) * division.cluster_size;
  const double waves = real(division.waves);
  const double loaded =
      stage_bytes(variant.planes_a(), std::min(real(variant.tile_m), real(sizes.m)), a,
                  schedule.multicast == Multicast::a, c) +
      stage_bytes(variant.planes_b(), std::min(real(variant.tile_n), real(sizes.n)), b,
                  schedule.multicast == Multicast::b, c);
  const bool is_fed = a.to_split == 0 && lines_a.major == layout::Major::mn;
  const double multiply = multiply_cycles(variant, is_fed, c) * device.tensor_slowdown;

  // Blocks that fit two to an SM share its units, but wait side by side.
  const bool alone = variant.consumers() == 1;
  const double jobs_per_sm = alone ? ceil_ratio(blocks, device.sm_count) : waves;
  const double short_sums =
      alone && scheme == Scheme::fp8 ? multiply + c.short_sum_latency * variant.tile_n : 0;
  const double latency =
      std::max(c.stage_latency + short_sums, c.load_latency / (variant.stages - 2));
  const double loop =
      stages *
      overlapped({jobs_per_sm * (multiply + c.loaded_kilobyte * loaded / 1024), waves * latency},
                 c.overlap);
  const double busy = cycles_to_us(loop + waves * epilogue_cycles(variant, sizes, c), device);

  const double written = real(problem.batch) * schedule.splits * real(problem.m * problem.n) *
                         size_of(problem.d.dtype);
  const auto shared = [&c](std::int64_t sharers) {
    return 1 + c.second_half * (1 - std::pow(0.5, sharers - 1));
  };
  const double read = a.to_load * shared(division.sharers_of_a) + b.to_load * shared(division.band);
  const double memory = bytes_to_us(read * c.read_slowdown + written * c.write_slowdown, device);
  const double l2 = l2_us(blocks * stages * loaded * c.l2_traffic, device, constants.memory);

  const double start = c.start_us + (division.starts_early ? 0 : c.late_start_us) +
                       (schedule.multicast == Multicast::none ? 0 : c.multicast_us);
  return preparation + start + overlapped({busy, l2, memory}, c.overlap);
}

}  // namespace mygemm::planner
