// The cost of wgmma: a main loop that the Tensor Cores, shared memory, the copy engine or latency
// may limit, an epilogue, and the traffic through L2 and memory.
#include "kernels/wgmma/spec.h"
#include "planner/cost.h"
#include "planner/cost_terms.h"
#include "planner/rates.h"

namespace mygemm::planner {
namespace {

using layout::Major;
using wgmma::Style;

/// What one block asks of the copy engine for one operand in one step.
struct Load {
  double lines;
  double bytes;
  double crowding;  ///< Its requests to each slice of L2, which are many if the operand is tiny.
};

Load load_of(const layout::Lines& operand, int tile_extent, bool multicast,
             const WgmmaConstants& c) {
  const layout::WgmmaTile tile{operand.major, tile_extent};
  const double extent = std::min(real(tile_extent), real(operand.extent()));
  const double lines =
      operand.major == Major::k ? extent : ceil_ratio(extent, tile.line_elements()) * wgmma::kTileK;
  const double bytes = extent * std::min(real(wgmma::kTileK), real(operand.k())) * 2;
  const bool straddles =
      operand.pitch * 2 % tile.line_bytes() != 0 && operand.length * 2 > tile.line_bytes();
  const double share = (straddles ? 1 + c.odd_pitch : 1) / (multicast ? 2 : 1);
  constexpr double kL2Slices = 80;
  const double slices = std::min(ceil_ratio(bytes_of(operand), 128), kL2Slices);
  return {lines * share, std::max(bytes, lines * 32) * share,
          std::min(lines, real(operand.count)) * share * (1 / slices - 1 / kL2Slices)};
}

/// Cycles from a job's last multiply to its last store.
double epilogue_cycles(const Problem& problem, const Schedule& schedule,
                       const wgmma::Variant& variant, const WgmmaConstants& c) {
  const double rows = std::min(real(variant.tile_m), real(problem.m));
  const double cols = std::min(real(variant.tile_n), real(problem.n));
  const double warps = 4.0 * (variant.style == Style::ping_pong ? 1 : variant.consumers);
  const double patches_down = ceil_ratio(rows, wgmma::kWarpRows);
  const double patches_across = ceil_ratio(cols, wgmma::kStoreColumns);
  const double patches = ceil_ratio(patches_down, warps) * patches_across;
  const double width = variant.tile_n <= 32 ? variant.tile_n / 64.0 : 1;
  const wgmma::Quads quads = wgmma::quads_of(problem);
  const double general = quads == wgmma::Quads::any                   ? c.scattered_store
                         : quads == wgmma::Quads::narrow_column_major ? c.column_store
                                                                      : c.general_store;

  if (schedule.splits > 1 && schedule.reduction == Reduction::cluster) {
    const double passes =
        ceil_ratio(patches_down * ceil_ratio(variant.tile_n, wgmma::kStoreColumns) * 8 * width,
                   warps * schedule.splits);
    return patches * c.cluster_patch + passes * (c.cluster_pass + general / 8);
  }
  double patch = width * general;
  const wgmma::Route route = wgmma::route_of(problem, schedule);
  if (route != wgmma::Route::general) {
    const double by_engine =
        route == wgmma::Route::tensor_store
            ? std::min(patches_across, real(variant.tile_n / wgmma::kStoreColumns))
            : 0;
    patch =
        (by_engine * c.tensor_store + (patches_across - by_engine) * c.row_copy) / patches_across;
  }
  return patches * patch * (1 + c.store_per_warp * std::min(patches_down, warps));
}

double start_us(const Schedule& schedule, const wgmma::Variant& variant,
                const wgmma::Division& division, const Device& device, const WgmmaConstants& c) {
  double time = c.start_us;
  const double places = real(device.sm_count) * variant.blocks_per_sm;
  if (2 * real(division.clusters) * division.cluster_size > places) time += c.late_start_us;
  if (schedule.multicast != Multicast::none) time += c.multicast_us;
  if (variant.style == Style::realigning) time += c.realign_us;
  if (schedule.splits > 1 && schedule.reduction == Reduction::cluster) {
    time += division.rounds * (c.cluster_us + schedule.splits * c.cluster_slice_us);
  }
  return time;
}

}  // namespace

double wgmma_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                  const Constants& constants) {
  const WgmmaConstants& c = constants.wgmma;
  const MemoryConstants& memory = constants.memory;
  const wgmma::Variant& variant = wgmma::kVariants[schedule.variant];
  const wgmma::Division division = wgmma::divide(variant, problem, schedule, device);
  const double blocks = real(division.jobs) * division.cluster_size;
  const double rounds = real(division.rounds);
  const double steps = ceil_ratio(ceil_ratio(real(problem.k), wgmma::kTileK), schedule.splits);

  const Load a =
      load_of(layout::lines_of_a(problem), variant.tile_m, schedule.multicast == Multicast::a, c);
  const Load b =
      load_of(layout::lines_of_b(problem), variant.tile_n, schedule.multicast == Multicast::b, c);
  const double shared_lines =
      variant.tile_m / wgmma::kInstructionRows * (wgmma::kInstructionRows + variant.tile_n);
  const double step = overlapped(
      {variant.tile_m * variant.tile_n * wgmma::kTileK / kWgmmaRate * c.multiply,
       shared_lines * c.operand_line + (variant.style == Style::realigning ? c.realign_step : 0),
       (a.lines + b.lines) * c.load_line},
      memory);
  const double step_latency = std::max(c.step_latency, c.load_latency / (variant.stages - 1));
  const double epilogue = epilogue_cycles(problem, schedule, variant, c) + c.job_latency;

  // Blocks that fit two to an SM share its units, but wait and store side by side.
  double jobs_per_sm = rounds;
  if (variant.blocks_per_sm > 1) {
    jobs_per_sm = ceil_ratio(blocks, device.sm_count);
    if (jobs_per_sm == 1 && 2 * blocks > device.sm_count) jobs_per_sm += c.crowding;
  }
  const double loop =
      overlapped({jobs_per_sm * steps * step, rounds * steps * step_latency}, memory);
  const double cycles =
      variant.style == Style::ping_pong
          ? overlapped({loop, rounds * epilogue / 2, (loop + rounds * epilogue) / 2}, memory) +
                epilogue
          : loop + rounds * epilogue;

  const double l2 = l2_us(blocks * steps * (a.bytes + b.bytes), device, memory) +
                    cycles_to_us(blocks * steps * (a.crowding + b.crowding) * c.hot_line, device);
  // The last epilogue has no loads to overlap with.
  const double last = cycles_to_us(epilogue, device);
  return start_us(schedule, variant, division, device, c) + c.traffic * l2 + last +
         overlapped({cycles_to_us(cycles, device) - last, l2,
                     memory_us(problem, schedule, device, memory)},
                    memory);
}

}  // namespace mygemm::planner
