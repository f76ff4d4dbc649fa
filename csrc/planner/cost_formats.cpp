// The cost of wgmma on split float32, tf32 and 8-bit operands.
#include <algorithm>
#include <cmath>

#include "kernels/hopper/spec.h"
#include "planner/cost_terms.h"
#include "planner/cost_wgmma.h"

namespace mygemm::planner {
namespace {

using hopper::Math;
using hopper::Route;
using hopper::Style;

/// What one operand asks of memory.
struct Traffic {
  double bytes;
  double stage_bytes;  ///< By one block.
};

Traffic traffic_of(const hopper::Variant& variant, const layout::Lines& lines, int tile_extent,
                   int terms, bool multicast, const FormatConstants& c) {
  const bool straddles = !variant.has_terms() && lines.pitch * lines.element_bytes % 128 != 0;
  return {bytes_of(lines) * variant.row_bytes(terms) / (variant.step_k() * lines.element_bytes),
          std::min(real(tile_extent), real(lines.extent())) * variant.row_bytes(terms) *
              (straddles ? 1 + c.unaligned_pitch : 1) / (multicast ? 2 : 1)};
}

/// Cycles for which one step keeps the Tensor Cores busy.
double multiply_cycles(const hopper::Variant& variant, bool is_fed, const FormatConstants& c) {
  double slowdown = 1;
  if (variant.math == Math::tf32) slowdown = is_fed ? c.fed_multiply : c.tf32_multiply;
  if (variant.math == Math::int8) slowdown = c.int8_multiply;
  if (variant.math == Math::fp8) slowdown = c.fp8_multiply;
  if (variant.style == Style::ping_pong) {
    slowdown *= variant.promotes() ? c.promoted_ping_pong : c.direct_ping_pong;
  }
  // An instruction takes half a cycle for every column.
  return variant.instructions() * real(variant.tile_m) / hopper::kInstructionRows * variant.tile_n /
         2 * c.multiply * slowdown;
}

double epilogue_cycles(const Problem& problem, const Schedule& schedule,
                       const Constants& constants) {
  const FormatConstants& c = constants.formats;
  if (schedule.reduces_in_cluster()) {
    return c.job_latency + c.cluster_sum * cluster_sum_cycles(problem, schedule, constants.wgmma);
  }
  const hopper::Variant& variant = hopper::kVariants[schedule.variant];
  const Route route = hopper::route_of(variant, problem);
  double column = size_of(problem.d.dtype) == 2 ? c.narrow_column : c.word_column;
  if (problem.d.strides.col == 1 && problem.n % 8 != 0) column += c.skewed_column;
  if (route == Route::copied_columns) column += c.skewed_column;
  if (route == Route::scatter) column += c.scattered_column;
  if (variant.form == hopper::Form::triangle) column += c.word_column + c.scattered_column;
  const double rows = std::min(real(variant.tile_m), real(problem.m));
  return c.job_latency + column * std::min(real(variant.tile_n), real(problem.n)) * rows / 128;
}

}  // namespace

double format_launch_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                          const Constants& constants) {
  const FormatConstants& c = constants.formats;
  const hopper::Variant& variant = hopper::kVariants[schedule.variant];
  const Traffic a = traffic_of(variant, layout::lines_of_a(problem), variant.tile_m,
                               variant.terms_of_a(), schedule.multicast == Multicast::a, c);
  const Traffic b = traffic_of(variant, layout::lines_of_b(problem), variant.tile_n,
                               variant.terms_of_b(), schedule.multicast == Multicast::b, c);
  const hopper::Division division = hopper::divide(problem, schedule, device);
  const double steps = ceil_ratio(hopper::JobList::units_of(problem, schedule), schedule.splits) *
                       variant.unit_k() / variant.step_k();
  const double blocks = real(division.jobs) * division.cluster_size;
  const double waves = real(division.waves);
  const double loaded = a.stage_bytes + b.stage_bytes;
  const double multiply =
      multiply_cycles(variant, hopper::is_fed(variant, problem), c) * device.tensor_slowdown;

  // Blocks that fit two to an SM share its units, but wait side by side.
  const bool alone = variant.consumers() == 1;
  const double jobs_per_sm = alone ? ceil_ratio(blocks, device.sm_count) : waves;
  const double short_sums =
      alone && variant.promotes() ? multiply + c.short_sum_latency * variant.tile_n : 0;
  const double latency =
      std::max(c.stage_latency + short_sums, c.load_latency / (variant.stages - 2));
  const double loop =
      steps *
      overlapped({jobs_per_sm * (multiply + c.loaded_kilobyte * loaded / 1024), waves * latency},
                 c.overlap);
  const double epilogue = epilogue_cycles(problem, schedule, constants);
  const double lone_epilogue = epilogue * c.lone_epilogue;
  const double busy =
      cycles_to_us(variant.style == Style::ping_pong
                       ? std::max(loop, (loop + (waves - 1) * lone_epilogue) / 2) + lone_epilogue
                       : loop + waves * epilogue,
                   device);

  const double written = real(problem.batch) * schedule.scratch_slices() *
                         real(problem.m * problem.n) * size_of(problem.d.dtype);
  const auto shared = [&c](std::int64_t sharers) {
    return 1 + c.second_half * (1 - std::pow(0.5, sharers - 1));
  };
  const double read = a.bytes * shared(division.sharers_of_a) + b.bytes * shared(division.band);
  const double share =
      real(division.jobs) / real(division.jobs + (schedule.tail ? schedule.tail->jobs : 0));
  const double memory =
      share * bytes_to_us(read * c.read_slowdown + written * c.write_slowdown, device);
  const double l2 = l2_us(blocks * steps * loaded * c.l2_traffic, device, constants.memory);

  double start = c.start_us + (division.starts_early ? 0 : c.late_start_us);
  if (division.cluster_size > 1) start += c.multicast_us;
  if (schedule.reduces_in_cluster()) start += (waves - 1) * constants.wgmma.later_wave_us;
  return start + overlapped({busy, l2, memory}, c.overlap);
}

}  // namespace mygemm::planner
