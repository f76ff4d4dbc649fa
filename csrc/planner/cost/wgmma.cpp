// The cost of wgmma: a main loop that the Tensor Cores, shared memory, TMA or latency may limit, an
// epilogue, and the traffic through L2 and memory.
#include "kernels/hopper/spec.h"
#include "planner/cost/cost.h"
#include "planner/cost/terms.h"

namespace mygemm::planner {
namespace {

using hopper::Division;
using hopper::Math;
using hopper::Route;
using hopper::Style;
using hopper::Variant;
using layout::Major;

constexpr double kLineBytes = 128;
// Cycles for which one warp finishes a patch. The timings have no epilogue, so these are not
// fitted.
constexpr double kBiasCycles = 80;
constexpr double kWholeCCycles = 700;
constexpr double kActivationCycles = 1400;
constexpr double kGateCycles = 600;
constexpr double kGateBackwardCycles = 1200;
constexpr double kExponentialCycles = 300;
constexpr double kLineScaleSlowdown = 1.3;  ///< Nor have they block scales.

/// What one operand asks of TMA and of memory.
struct Load {
  double requests;  ///< By one block in one step, weighted by their trouble.
  double l2_requests;
  double new_bytes;  ///< That block's share of what must come from memory in a step.
  double memory_us;
};

/// `sharers` clusters read each tile at one time.
Load load_of(const Variant& variant, const Matrix& operand, const layout::Lines& lines,
             int tile_extent, int terms, bool multicast, double sharers, const Device& device,
             const Constants& constants) {
  const WgmmaConstants& c = constants.wgmma;
  const double extent = std::min(real(tile_extent), real(lines.extent()));
  const double share = multicast ? 0.5 : 1;
  const double bytes = extent * variant.row_bytes(terms) * share;
  double requests = bytes / kLineBytes;
  if (!variant.has_terms()) {
    const double line_elements = kLineBytes / lines.element_bytes;
    const std::int64_t pitch = lines.pitch * lines.element_bytes;
    if (lines.major == Major::mn)
      requests = ceil_ratio(extent, line_elements) * variant.step_k() * share;
    requests *= 1 + (pitch % 32 != 0 ? c.straddling_sector : 0) +
                (real(lines.length) < line_elements ? c.short_line
                 : pitch % 128 != 0                 ? c.straddling_line
                                                    : 0);
  }
  const double stored =
      lines.bytes() * variant.row_bytes(terms) / (variant.step_k() * lines.element_bytes);
  // The GPU merges some of the requests that neighbouring SMs make for one line.
  const double merged = multicast ? c.merged_multicast : c.merged;
  return {
      requests, requests / (1 + merged * (1 - 1 / sharers)), bytes / sharers,
      read_us(operand, stored, device, constants.memory) * (1 + c.second_half * (1 - 1 / sharers))};
}

/// Cycles for which one step keeps the Tensor Cores busy.
double multiply_cycles(const Variant& variant, const Device& device, const WgmmaConstants& c) {
  double slowdown = c.multiply_slowdown * device.tensor_slowdown;
  if (variant.has_terms()) slowdown *= c.split_slowdown;
  if (variant.math == Math::tf32) slowdown *= c.tf32_slowdown;
  if (variant.math == Math::int8) slowdown *= c.int8_slowdown;
  if (variant.is_fp8()) slowdown *= c.fp8_slowdown;
  if (variant.math == Math::fp8_lines) slowdown *= kLineScaleSlowdown;
  if (variant.consumers() > 1 && variant.style != Style::ping_pong && !variant.promotes()) {
    slowdown *= c.cooperative_slowdown;
  }
  // An instruction takes half a cycle for every column.
  return variant.instructions() * real(variant.tile_m) / hopper::kInstructionRows * variant.tile_n /
         2 * slowdown;
}

/// The 128 bytes that one step's instructions read from shared memory.
double operand_lines(const Variant& variant) {
  return variant.instructions() / 4.0 * variant.tile_m / hopper::kInstructionRows *
         (hopper::kInstructionRows + variant.tile_n);
}

/// Cycles for which one warp moves an average patch to D.
double store_cycles(const Problem& problem, const Variant& variant, const WgmmaConstants& c) {
  const Route route = hopper::route_of(variant, problem);
  const bool mirrors = variant.form == hopper::Form::triangle;
  if (route == Route::tma_rows || route == Route::tma_columns) {
    return (mirrors || route == Route::tma_columns ? c.transposed_patch : 0) +
           (mirrors || route == Route::tma_rows ? c.tma_patch : 0) +
           (problem.keeps_factors ? variant.kept_factors() * c.tma_patch : 0);
  }
  if (hopper::is_staged(route)) return c.copied_patch * (route == Route::copied_columns ? 1.5 : 1);
  const double words = c.word_patch * (route == Route::word_rows && problem.n % 8 == 0 ? 1 : 2);
  return ((route == Route::scatter ? c.scattered_patch : words) +
          (mirrors ? c.scattered_patch / 2 : 0)) *
         std::min(1.0, real(variant.output_cols()) / kPatchCols);
}

/// The time for which D's stores keep memory busy.
double store_us(const Problem& problem, const Schedule& schedule, const Variant& variant,
                const Device& device, const MemoryConstants& memory) {
  const layout::Lines d = layout::lines_of_output(problem.d, problem);
  // Columns that leave from registers are not regrouped into sectors, as rows are.
  const int most = d.major == Major::k    ? variant.output_cols()
                   : d.element_bytes == 4 ? hopper::kWarpRows
                                          : variant.tile_m;
  return write_us(problem, schedule, std::min(real(most), real(d.length)),
                  d.length > most ? straddling_share(d) : 0, device, memory);
}

/// Cycles for which one warp adds C to a patch and activates it.
double finish_cycles(const Problem& problem, const Variant& variant) {
  double activation = problem.activation == Activation::none ? 0 : kActivationCycles;
  if (variant.form == hopper::Form::gated) return activation == 0 ? 0 : kGateCycles;
  if (variant.form == hopper::Form::gate_backward) return kGateBackwardCycles;
  if (variant.form == hopper::Form::exponential) return kExponentialCycles;
  // Only that route can fill its waits for TMA with the arithmetic.
  if (hopper::route_of(variant, problem) != Route::tma_rows) activation *= 1.2;
  // The widest ping-pong tile has registers for only a few results at a time.
  if (variant.style == Style::ping_pong && variant.tile_n > 128) activation *= 1.4;
  const hopper::Addend addend = hopper::addend_of(problem);
  if (addend == hopper::Addend::none) return activation;
  return activation + (addend < hopper::Addend::in_pairs ? kBiasCycles : kWholeCCycles);
}

double cluster_sum_cycles(const Problem& problem, const Schedule& schedule, const Variant& variant,
                          const WgmmaConstants& c) {
  const double across = real(variant.tile_n) / hopper::kSquareSide;
  const double owned =
      ceil_ratio(ceil_ratio(hopper::summed_rows(variant, problem), hopper::kSquareSide) * across,
                 schedule.splits);
  const double pass = c.cluster_pass +
                      (hopper::quads_of(problem) == hopper::Quads::any ? c.scattered_patch / 4 : 0);
  return owned * (schedule.splits - 1) * c.cluster_square + across * c.cluster_send +
         ceil_ratio(owned, 4.0 * variant.consumers()) * pass;
}

/// Cycles from a job's last multiply to its last store.
double epilogue_cycles(const Problem& problem, const Schedule& schedule, const Variant& variant,
                       const WgmmaConstants& c) {
  if (schedule.reduces_in_cluster())
    return c.job_latency + cluster_sum_cycles(problem, schedule, variant, c);
  const double warps = 4.0 * (variant.style == Style::ping_pong ? 1 : variant.consumers());
  const double down =
      ceil_ratio(std::min(real(variant.tile_m), real(problem.m)), hopper::kWarpRows);
  const double across =
      ceil_ratio(std::min(real(variant.output_cols()), real(problem.n)), kPatchCols);
  const double contention = 1 + c.shared_store * (std::min(warps, down) - 1) / 4;
  // The warps of one scheduler take turns at arithmetic.
  return c.job_latency + ceil_ratio(down, warps) * across *
                             (store_cycles(problem, variant, c) * contention +
                              finish_cycles(problem, variant) * warps / 4);
}

/// Cycles until the busiest SM starts its last epilogue.
double busy_cycles(const Variant& variant, const Division& division, bool multicast, double steps,
                   double requests, double epilogue, const Device& device,
                   const WgmmaConstants& c) {
  const bool realigns = variant.style == Style::realigning;
  const double multiply = multiply_cycles(variant, device, c);
  const double step = overlapped(
      multiply, operand_lines(variant) * c.operand_line + (realigns ? c.realign_step : 0),
      requests * c.load_line);
  const double least_step = realigns ? c.realign_latency
                            : variant.promotes() && variant.consumers() == 1
                                ? multiply + c.promotion_latency
                                : c.step_latency;
  const double latency = std::max(
      least_step, (c.load_latency + (multicast ? c.multicast_latency : 0)) / (variant.stages - 1));

  // Blocks that fit two to an SM share its units, but wait side by side.
  const double waves = real(division.waves);
  const double jobs_per_sm =
      variant.blocks_per_sm == 1
          ? waves
          : ceil_ratio(real(division.jobs), device.resident_clusters[division.cluster_size]);
  const double loop = steps * std::max(jobs_per_sm * step, waves * latency) *
                      (multicast ? c.multicast_slowdown : 1);
  if (variant.style == Style::ping_pong) {
    return std::max(loop, (loop + (waves - 1) * epilogue * c.ping_pong_store) / 2);
  }
  return loop + (jobs_per_sm - 1) * epilogue * (variant.blocks_per_sm > 1 ? c.unhidden_store : 1);
}

double launch_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                   const Constants& constants) {
  const WgmmaConstants& c = constants.wgmma;
  const Variant& variant = hopper::kVariants[schedule.variant];
  const Division division = hopper::divide(problem, schedule, device);
  const bool multicast = schedule.multicast != Multicast::none;
  const double steps = ceil_ratio(hopper::JobList::units_of(problem, schedule), schedule.splits) *
                       variant.unit_k() / variant.step_k();
  const double waves = real(division.waves);
  const double blocks = real(division.jobs) * division.cluster_size;

  // The gate and up are loaded as one B of twice the width would be.
  Problem loaded = problem;
  loaded.n *= variant.tile_n / variant.output_cols();
  const Load a =
      load_of(variant, problem.a, layout::lines_of_a(loaded), variant.tile_m, variant.terms_of_a(),
              schedule.multicast == Multicast::a, real(division.sharers_of_a), device, constants);
  const Load b =
      load_of(variant, problem.b, layout::lines_of_b(loaded), variant.tile_n, variant.terms_of_b(),
              schedule.multicast == Multicast::b, real(division.band), device, constants);
  const double requests = a.requests + b.requests;
  const double epilogue = epilogue_cycles(problem, schedule, variant, c);
  const double busy = cycles_to_us(
      busy_cycles(variant, division, multicast, steps, requests, epilogue, device, c), device);
  const double l2 =
      l2_us(blocks * steps * (a.l2_requests + b.l2_requests) * kLineBytes * c.l2_traffic, device,
            constants.memory);

  const double in_flight = blocks / waves * std::min(real(variant.stages - 1), steps * waves) *
                           (a.new_bytes + b.new_bytes);
  const double idle = std::max(0.0, 1 - blocks / waves / device.sm_count);
  const double share =
      real(division.jobs) / real(division.jobs + (schedule.tail ? schedule.tail->jobs : 0));
  const double memory =
      share * ((a.memory_us + b.memory_us) *
                   (1 + c.megabytes_in_flight * 1e6 / in_flight + idle * c.idle_sms) +
               store_us(problem, schedule, variant, device, constants.memory));
  // A last wave of few jobs cannot keep memory busy, so their own pace adds to the time of the
  // rest.
  const double earlier =
      std::min((waves - 1) * real(division.clusters) / real(division.jobs), 1.0) * memory;
  const double joined = std::max(well_overlapped(busy, l2, memory),
                                 earlier + well_overlapped(busy / waves, memory - earlier));

  double start = multicast ? c.multicast_us : 0;
  if (schedule.reduces_in_cluster()) start += c.cluster_us + (waves - 1) * c.later_wave_us;
  const double multiplying =
      cycles_to_us(blocks * steps * multiply_cycles(variant, device, c) / device.sm_count, device);
  // A narrow tile also draws power by reading A more often than the widest, of 256 columns, would.
  const double rereads = operand_lines(variant) * hopper::kInstructionRows /
                         (hopper::kInstructionRows + variant.tile_n) * (1 - variant.tile_n / 256.0);
  // The first loads and the last epilogue have nothing to overlap with.
  return start + joined +
         throttling_us(multiplying, blocks * steps * (requests + rereads) * kLineBytes, device,
                       constants.memory) +
         cycles_to_us(requests * c.load_line + epilogue, device);
}

}  // namespace

double wgmma_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                  const Constants& constants) {
  const double main = constants.wgmma.start_us + launch_cost(problem, schedule, device, constants);
  if (!schedule.tail) return main;
  return main + constants.wgmma.tail_us +
         launch_cost(hopper::problem_of(*schedule.tail, problem),
                     hopper::schedule_of(*schedule.tail), device, constants);
}

}  // namespace mygemm::planner
