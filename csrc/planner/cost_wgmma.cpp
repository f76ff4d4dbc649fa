// The cost of wgmma on 16-bit operands: a main loop that the Tensor Cores, shared memory, TMA or
// latency may limit, an epilogue, and the traffic through L2 and memory.
#include "planner/cost_wgmma.h"

#include "kernels/hopper/spec.h"
#include "planner/cost_terms.h"
#include "planner/rates.h"

namespace mygemm::planner {
namespace {

using hopper::Route;
using hopper::Style;
using layout::Major;

constexpr int kStepK = hopper::kVariants[0].step_k();

/// What one block asks of TMA and of L2, for one operand in one step.
struct Load {
  double cycles;
  double bytes;
  double new_bytes;     ///< Its share of what must come from memory.
  double crowding;      ///< Requests to each slice of L2, which are many if the operand is tiny.
  double memory_bytes;  ///< Beyond the operand's size, for the ways that use memory less well.
};

/// `sharers` clusters read each tile at one time.
Load load_of(const layout::Lines& operand, int tile_extent, bool multicast, double sharers,
             const WgmmaConstants& c) {
  const layout::WgmmaTile tile{operand.major, tile_extent};
  const double extent = std::min(real(tile_extent), real(operand.extent()));
  const double depth = std::min(real(kStepK), real(operand.k()));
  const double lines = operand.major == Major::k ? extent
                                                 : ceil_ratio(extent, tile.line_elements()) *
                                                       (depth + (kStepK - depth) * c.empty_line);
  const double bytes = extent * depth * 2;
  double excess = operand.pitch * 2 % 32 != 0 ? c.unaligned_sector : 0;
  if (operand.length < tile.line_elements()) {
    excess += c.short_line;
  } else if (operand.pitch % tile.line_elements() != 0) {
    excess += c.unaligned_pitch;
  }
  const double share = multicast ? 0.5 + c.multicast_request : 1;
  constexpr double kL2Slices = 80;
  const double slices = std::min(ceil_ratio(bytes_of(operand), 128), kL2Slices);
  const bool cuts_lines = operand.major == Major::mn && operand.length > tile_extent;
  // Readers are scattered over the groups, so few of them seldom meet and many mostly do.
  const double groups_reached =
      1 + (c.merging_groups - 1) * (1 - std::exp((1 - sharers) / c.merging_groups));
  const double unmerged = c.unmerged + excess * c.unaligned_unmerged;
  const double requests = unmerged + (1 - unmerged) * groups_reached / sharers;
  const bool straddles = operand.pitch % kStepK != 0;
  const double line_excess = c.narrow_line + (straddles ? c.straddling_line : 0);
  const double memory_excess = (cuts_lines ? line_excess / (2 * tile_extent) : 0) +
                               c.second_half * (1 - std::pow(0.5, sharers - 1));
  return {lines * (1 + excess) * (share * c.load_line + c.receive_line),
          std::max(bytes, lines * c.request_bytes) * share * requests *
              (1 + excess * c.unaligned_traffic +
               (cuts_lines ? c.narrow_request / (2 * tile_extent) : 0)),
          bytes / (multicast ? 2 : 1) / sharers,
          std::min(lines, real(operand.count)) * share * (1 / slices - 1 / kL2Slices),
          bytes_of(operand) * memory_excess};
}

/// Cycles for which one warp moves an average patch to D.
double store_cycles(const Problem& problem, const hopper::Variant& variant, double patches_across,
                    const WgmmaConstants& c) {
  const int cols = variant.output_cols();
  const Route route = hopper::route_of(variant, problem);
  if (!hopper::is_staged(route)) {
    const double own =
        route == Route::word_rows && problem.n % 8 == 0 ? c.general_store : c.column_store;
    const double mirrored = variant.form == hopper::Form::triangle ? c.column_store : 0;
    return (own + mirrored) * (cols <= 32 ? real(cols) / hopper::kPatchCols : 1);
  }
  if (variant.form == hopper::Form::triangle) return 2 * c.tensor_store + c.transposed_store;
  if (route == Route::tma_columns) return c.tensor_store + c.transposed_store;
  if (route == Route::copied_rows) return c.row_copy;
  if (route == Route::copied_columns) return c.column_store;
  const int whole_patches = cols / hopper::kPatchCols;
  const double by_tma = std::min(1.0, whole_patches / patches_across);
  return by_tma * c.tensor_store + (1 - by_tma) * c.row_copy;
}

/// Cycles for which one warp adds C to a patch and activates it.
double finish_cycles(const Problem& problem, const hopper::Variant& variant,
                     const WgmmaConstants& c) {
  double activation = problem.activation == Activation::none ? 0 : c.activation;
  // Only that route can fill its waits for TMA with the arithmetic.
  if (hopper::route_of(variant, problem) != Route::tma_rows) activation *= 2;
  const hopper::Addend addend = hopper::addend_of(problem);
  if (addend == hopper::Addend::none) return activation;
  const bool is_bias = addend == hopper::Addend::by_column || addend == hopper::Addend::by_row;
  return activation + (is_bias ? c.bias : c.whole_c);
}

/// Cycles from a job's last multiply to its last store.
double epilogue_cycles(const Problem& problem, const Schedule& schedule,
                       const hopper::Variant& variant, double blocks_on_sm,
                       const WgmmaConstants& c) {
  if (schedule.reduces_in_cluster()) return cluster_sum_cycles(problem, schedule, c);
  const double rows = std::min(real(variant.tile_m), real(problem.m));
  const double cols = std::min(real(variant.output_cols()), real(problem.n));
  const double warps = 4.0 * (variant.style == Style::ping_pong ? 1 : variant.consumers());
  const double patches_down = ceil_ratio(rows, hopper::kWarpRows);
  const double patches_across = ceil_ratio(cols, hopper::kPatchCols);
  const double contention = 1 + c.shared_store * (std::min(warps, patches_down) - 1) / 4 +
                            c.neighbour_store * (blocks_on_sm - 1);
  // The warps of one scheduler take turns at arithmetic.
  return ceil_ratio(patches_down, warps) * patches_across *
         (store_cycles(problem, variant, patches_across, c) * contention +
          finish_cycles(problem, variant, c) * warps / 4);
}

/// What writing D costs memory, over the usual: the ends of a tile's lines may fill only part of a
/// cache line, or of a sector.
double write_factor(const Problem& problem, const Schedule& schedule, const WgmmaConstants& c) {
  const hopper::Variant& variant = hopper::kVariants[schedule.variant];
  const layout::Lines d = layout::lines_of_output(problem.d, problem);
  const std::int64_t run = std::min<std::int64_t>(
      d.major == Major::k ? variant.output_cols() : variant.tile_m, d.length);
  const bool cuts_lines = run < d.length && (d.pitch | run) % hopper::kPatchCols != 0;
  const Route route = schedule.splits > 1 ? Route::scatter : hopper::route_of(variant, problem);
  const bool unaligned_columns =
      (route == Route::scatter || route == Route::copied_columns) && d.major == Major::mn;
  const double ends =
      (cuts_lines ? c.cut_line_bytes : 0) + (route == Route::copied_rows ? c.edge_bytes : 0);
  return 1 + ends / real(2 * run) + (unaligned_columns ? c.unaligned_column_writes : 0);
}

double start_us(const Problem& problem, const Schedule& schedule, const hopper::Variant& variant,
                const hopper::Division& division, const WgmmaConstants& c) {
  double time = c.start_us;
  if (!division.starts_early) time += c.late_start_us;
  if (variant.blocks_per_sm == 1) time += c.full_sm_us;
  if (variant.style == Style::realigning && problem.b.just_packed) time += c.realign_behind_pack_us;
  if (schedule.multicast != Multicast::none) {
    time += division.starts_early ? c.multicast_us : c.late_multicast_us;
  }
  if (schedule.reduces_in_cluster()) time += real(division.waves - 1) * c.later_wave_us;
  return time;
}

/// Cycles for which one step keeps an SM busy.
double step_cycles(const hopper::Variant& variant, double load_cycles, const Device& device,
                   const WgmmaConstants& c) {
  const double multiply = variant.tile_m * variant.tile_n * kStepK / wgmma_rate(device);
  const int row_blocks = variant.tile_m / hopper::kInstructionRows;
  const double shared = row_blocks * (hopper::kInstructionRows + variant.tile_n) * c.operand_line;
  const bool share_a_tile = variant.consumers() > 1 && variant.style != Style::ping_pong;
  return overlapped(
      {multiply * c.multiply * (share_a_tile ? 1 + c.shared_multiply : 1),
       shared + (variant.style == Style::realigning ? c.realign_step : 0), load_cycles},
      c.step_overlap);
}

/// Cycles until the busiest SM starts its last epilogue.
double busy_cycles(const hopper::Variant& variant, const hopper::Division& division, double steps,
                   double step, double epilogue, bool multicast, const Device& device,
                   const WgmmaConstants& c) {
  const double waves = real(division.waves);
  // Blocks that fit two to an SM share its units, but wait side by side.
  double jobs_per_sm = waves;
  if (variant.blocks_per_sm > 1) {
    const double blocks = real(division.jobs) * division.cluster_size;
    jobs_per_sm = ceil_ratio(real(division.jobs), device.resident_clusters[division.cluster_size]);
    if (jobs_per_sm == 1 && 2 * blocks > device.sm_count) jobs_per_sm += c.crowding;
  }
  const bool realigns = variant.style == Style::realigning;
  const double round_trip =
      c.load_latency + (multicast ? c.multicast_latency : 0) + (realigns ? c.realign_delay : 0);
  const double latency =
      std::max(realigns ? c.realign_latency : c.step_latency, round_trip / (variant.stages - 1));
  const double loop = steps * overlapped({jobs_per_sm * step, waves * latency}, c.latency_overlap) +
                      (multicast ? (waves - 1) * c.multicast_job : 0);
  if (variant.style == Style::ping_pong) {
    return std::max(loop, (loop + (waves - 1) * epilogue * c.ping_pong_store) / 2);
  }
  return loop + (jobs_per_sm - 1) * epilogue * (variant.blocks_per_sm > 1 ? c.shared_epilogue : 1);
}

/// The least time of several waves that memory limits. A last wave of few jobs cannot keep memory
/// busy, so their own pace adds to the time of the others.
double waves_in_turn_us(const hopper::Division& division, double busy_us, double memory_time,
                        const WgmmaConstants& c) {
  if (division.waves == 1) return 0;
  const double waves = real(division.waves);
  const double earlier =
      std::min((waves - 1) * real(division.clusters) / real(division.jobs), 1.0) * memory_time;
  return earlier +
         overlapped({busy_us / waves * c.last_wave, memory_time - earlier}, c.memory_overlap);
}

double launch_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                   const Constants& constants) {
  const WgmmaConstants& c = constants.wgmma;
  const hopper::Variant& variant = hopper::kVariants[schedule.variant];
  const hopper::Division division = hopper::divide(problem, schedule, device);
  const double steps = ceil_ratio(ceil_ratio(real(problem.k), kStepK), schedule.splits);
  const double all_steps = real(division.jobs) * division.cluster_size * steps;

  const Load a = load_of(layout::lines_of_a(problem), variant.tile_m,
                         schedule.multicast == Multicast::a, real(division.sharers_of_a), c);
  // The gate and up are loaded as one B of twice the width would be.
  Problem loaded = problem;
  loaded.n *= variant.tile_n / variant.output_cols();
  const Load b = load_of(layout::lines_of_b(loaded), variant.tile_n,
                         schedule.multicast == Multicast::b, real(division.band), c);
  const double filled = std::min(real(division.clusters * division.cluster_size) / device.sm_count,
                                 real(variant.blocks_per_sm));
  const double epilogue =
      epilogue_cycles(problem, schedule, variant, std::ceil(filled), c) + c.job_latency;
  const double busy =
      busy_cycles(variant, division, steps, step_cycles(variant, a.cycles + b.cycles, device, c),
                  epilogue, schedule.multicast != Multicast::none, device, c);

  const double l2 = l2_us(all_steps * (a.bytes + b.bytes), device, constants.memory) +
                    cycles_to_us(all_steps * (a.crowding + b.crowding) * c.hot_line, device);
  const double stages_in_flight = std::min(real(variant.stages - 1), steps * real(division.waves));
  const double megabytes_in_flight = all_steps / steps / real(division.waves) * stages_in_flight *
                                     (a.new_bytes + b.new_bytes) / 1e6;
  const double idle = std::max(0.0, 1 - filled);
  const double uneven = filled > 1 ? 2 - filled : 0;
  const double reads_us = bytes_to_us(read_bytes(loaded, constants.memory), device);
  const double memory =
      memory_us(loaded, schedule, device, constants.memory, write_factor(problem, schedule, c)) +
      bytes_to_us(a.memory_bytes + b.memory_bytes, device) +
      reads_us * (c.megabytes_in_flight / megabytes_in_flight + idle * c.idle_sms +
                  uneven * c.uneven_sms + (schedule.splits - 1) * c.slice_streams);
  const double share =
      real(division.jobs) / real(division.jobs + (schedule.tail ? schedule.tail->jobs : 0));
  const double busy_us = cycles_to_us(busy, device);
  const double joined = std::max(overlapped({busy_us, l2, share * memory}, c.memory_overlap),
                                 waves_in_turn_us(division, busy_us, share * memory, c));

  // The last epilogue has no loads to overlap with.
  return start_us(problem, schedule, variant, division, c) + joined +
         cycles_to_us(epilogue + c.first_step * (a.bytes + b.bytes) / 128, device);
}

}  // namespace

double cluster_sum_cycles(const Problem& problem, const Schedule& schedule,
                          const WgmmaConstants& c) {
  const hopper::Variant& variant = hopper::kVariants[schedule.variant];
  const int rows = hopper::summed_rows(variant, problem);
  const double across = real(variant.tile_n) / hopper::kSquareSide;
  const double owned = ceil_ratio(ceil_ratio(rows, hopper::kSquareSide) * across, schedule.splits);
  const bool in_pipeline = variant.inbox_bytes(rows, schedule.splits) > variant.staging_bytes();
  const hopper::Quads quads = hopper::quads_of(problem);
  double patch = quads == hopper::Quads::narrow_column_major ? c.column_store : c.general_store;
  if (quads == hopper::Quads::any) patch = c.scattered_store;
  return (in_pipeline ? c.cluster_barrier : 0) + owned * (schedule.splits - 1) * c.cluster_square +
         across * c.cluster_send +
         ceil_ratio(owned, 4.0 * variant.consumers()) * (c.cluster_pass + patch / 4);
}

double wgmma_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                  const Constants& constants) {
  CostFunction* const cost = hopper::kVariants[schedule.variant].math == hopper::Math::half
                                 ? launch_cost
                                 : format_launch_cost;
  const double main = cost(problem, schedule, device, constants);
  if (!schedule.tail) return main;
  return main + constants.wgmma.tail_us +
         cost(hopper::problem_of(*schedule.tail, problem), hopper::schedule_of(*schedule.tail),
              device, constants);
}

}  // namespace mygemm::planner
