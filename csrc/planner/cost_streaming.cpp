// The cost of the kernels that memory limits: naive, tiny, gemv, the two outer
// products, pack and reduce.
#include "kernels/hopper/spec.h"
#include "kernels/prepare/pack/spec.h"
#include "kernels/simt/gemv/spec.h"
#include "kernels/simt/naive/spec.h"
#include "kernels/simt/outer/spec.h"
#include "kernels/simt/tiny/spec.h"
#include "kernels/sm80/mma_outer/spec.h"
#include "planner/cost.h"
#include "planner/cost_terms.h"
#include "planner/rates.h"
#include "planner/steps.h"

namespace mygemm::planner {
namespace {

double with_memory(const Blocks& blocks, double memory_time, const Device& device,
                   const MemoryConstants& memory) {
  return overlapped({blocks.microseconds(device, memory), memory_time}, memory.overlap);
}

/// The 128-byte lines that `count` lanes touch when they read elements `stride` apart.
double cache_lines(double count, std::int64_t stride, DType dtype) {
  return count * std::min(1.0, real(stride) * size_of(dtype) / 128);
}

double pack_us(const layout::Lines& lines, double packed_bytes, const Device& device,
               const Constants& constants) {
  const ScratchConstants& c = constants.scratch;
  if (lines.step != 1 || pack::transposes(lines)) {
    // A tile takes the same time however little of it the operand fills.
    layout::Lines tiles = lines;
    tiles.length = round_up(lines.length, pack::kTileSide);
    tiles.count = round_up(lines.count, pack::kTileSide);
    return c.gather_us + bytes_to_us(2 * bytes_of(tiles), device) * c.gather_slowdown;
  }
  const double line_ends = real(lines.entries) * real(lines.count) * c.short_line_bytes;
  const double writes =
      c.cached_pack + (1 - c.cached_pack) * evicted(packed_bytes, constants.memory);
  return bytes_to_us(bytes_of(lines) + packed_bytes * writes + line_ends, device) * c.pack_slowdown;
}

/// A pack's blocks leave in no order, so wgmma blocks that fit two to an SM often land together.
double crowding_us(const Problem& panel, const Plan& plan, const Device& device,
                   const ScratchConstants& c) {
  if (plan.family != Family::wgmma) return 0;
  const hopper::Variant& variant = hopper::kVariants[plan.schedule.variant];
  const hopper::Division division = hopper::divide(panel, plan.schedule, device);
  if (variant.blocks_per_sm == 1 || !division.starts_early) return 0;
  const double filled = real(division.clusters) * division.cluster_size / device.sm_count;
  const double depth = real(panel.k) / plan.schedule.splits;
  return (c.pack_crowding + (division.cluster_size > 1 ? c.cluster_crowding : 0)) * filled *
         cycles_to_us(depth * (variant.tile_m + variant.tile_n) / 32, device);
}

}  // namespace

double naive_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                  const Constants& constants) {
  const NaiveConstants& c = constants.naive;
  const int threads = naive::kVariants[schedule.variant].threads;
  const DType dtype = problem.dtype();
  const double cols = std::min(real(problem.n), 32.0);
  const double rows = std::min(real(problem.m), 32 / cols);
  const double entries = std::min(real(problem.batch), 32 / cols / rows);
  const double lines = entries * (1 + cache_lines(rows, problem.a.strides.row, dtype) +
                                  cache_lines(cols, problem.b.strides.col, dtype));
  const double step = c.step + lines * c.strided_step + threads / cuda_core_rate(dtype, device);
  const double misses =
      cache_lines(1, std::max(problem.a.strides.col, problem.b.strides.row), dtype);
  const Blocks blocks{ceil_ratio(real(problem.batch) * real(problem.m) * real(problem.n), threads),
                      real(device.max_threads_per_sm) / threads, real(problem.k) * step + c.block,
                      real(problem.k) * (c.step_latency + misses * c.miss_latency)};
  return c.start_us + with_memory(blocks, memory_us(problem, schedule, device, constants.memory),
                                  device, constants.memory);
}

double tiny_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                 const Constants& constants) {
  const TinyConstants& c = constants.tiny;
  const tiny::Variant& variant = tiny::kVariants[schedule.variant];
  const double entries =
      std::min(real(tiny::entries_per_block(variant, problem, device)), real(problem.batch));
  const double patches = entries * tiny::patches_per_entry(variant, problem);
  const double loads = entries * real((problem.m + problem.n) * problem.k);
  const double shared_loads = real(problem.k) * (variant.thread_m + variant.thread_n);
  const double arithmetic = real(problem.k) * variant.thread_m * variant.thread_n /
                            cuda_core_rate(problem.dtype(), device);
  const Blocks blocks{
      ceil_ratio(real(problem.batch), entries),
      real(std::min(device.shared_bytes_per_sm / tiny::kSharedBytes,
                    device.max_threads_per_sm / tiny::kThreads)),
      loads * c.load +
          patches * (shared_loads * c.shared + arithmetic + variant.thread_m * c.patch),
      c.block_latency + std::ceil(loads / (4 * tiny::kThreads)) * c.load_latency +
          ceil_ratio(patches, tiny::kThreads) *
              (shared_loads + 8 * variant.thread_m * variant.thread_n) * c.step_latency};
  return c.start_us + with_memory(blocks, memory_us(problem, schedule, device, constants.memory),
                                  device, constants.memory);
}

double gemv_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                 const Constants& constants) {
  const gemv::Variant& variant = gemv::kVariants[schedule.variant];
  const bool dot = variant.major == layout::Major::k;
  const GemvConstants& c = dot ? constants.dot : constants.axpy;
  const DType dtype = problem.dtype();
  const bool vectors = gemv::in_vectors(layout::lines_of_b(problem), variant.major) &&
                       (!dot || gemv::in_vectors(layout::lines_of_a(problem), variant.major));
  const bool four_rows = problem.m > 1;
  const int width = gemv::load_width(size_of(dtype));
  const int columns = gemv::block_columns(variant, dtype);

  // In a step every thread has four loads in flight.
  const double step_depth = dot ? variant.lanes * width : 4 * gemv::kThreads / variant.lanes;
  const double steps = real(problem.k) / schedule.splits / step_depth;
  const double arithmetic =
      (four_rows ? gemv::kMaxRows : 1) * step_depth * columns / cuda_core_rate(dtype, device);
  const double step =
      (four_rows ? c.four_rows_step : c.step) * (vectors ? 1 : 1 + c.gather * (width - 1)) +
      arithmetic;
  const double shuffles = (four_rows ? gemv::kMaxRows : 1) *
                          (dot ? 5 * gemv::kTeamColumns : width * std::log2(32 / variant.lanes));
  const Blocks blocks{real(problem.batch) * ceil_ratio(real(problem.n), columns) * schedule.splits,
                      four_rows ? 2.0 : 4.0,
                      steps * step + c.block * (1 + shuffles / 32) +
                          c.output * columns * (four_rows ? gemv::kMaxRows : 1),
                      std::ceil(steps) * c.step_latency * (vectors ? 1 : c.gather_latency) +
                          steps * step + c.block_latency + shuffles * c.shuffle_latency};
  const double run_bytes = variant.lanes * width * size_of(dtype);
  const double memory_time =
      memory_us(problem, schedule, device, constants.memory) * (1 + c.narrow_strip / run_bytes);
  // Each of an ordered variant's single loads uses a little of many sectors.
  const double scattering = variant.ordered && !vectors ? 8 : 1;
  return c.start_us + (four_rows ? c.four_rows_us : 0) +
         scattering * with_memory(blocks, memory_time, device, constants.memory);
}

double outer_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                  const Constants& constants) {
  const OuterConstants& c = constants.outer;
  const outer::Variant& variant = outer::kVariants[schedule.variant];
  const outer::Division division = outer::divide(variant, problem, device);
  const bool vectors = outer::stores_vectors(problem);
  const double lines = division.tile_m + division.tile_n();
  const double arithmetic =
      outer::kThreadColumns * variant.depth / cuda_core_rate(problem.dtype(), device);
  const double rows = real(division.tile_m) * division.team *
                      (arithmetic * c.multiply + (vectors ? c.store : c.unaligned_store));
  const Blocks blocks{real(problem.batch) * real(division.tiles_down) * real(division.tiles_across),
                      real(variant.blocks_per_sm),
                      lines * real(problem.k) * c.load + rows + c.block,
                      ceil_ratio(lines, outer::kThreads) * c.load_latency + rows +
                          ceil_ratio(division.tile_m, division.teams()) * c.row_latency +
                          variant.depth * c.depth_latency + c.block_latency};
  const double row_bytes = division.tile_n() * size_of(problem.d.dtype);
  const double writes = vectors ? 1 : c.unaligned_write_slowdown + c.edge_bytes / row_bytes;
  return c.start_us + with_memory(blocks,
                                  memory_us(problem, schedule, device, constants.memory, writes),
                                  device, constants.memory);
}

double mma_outer_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                      const Constants& constants) {
  const MmaOuterConstants& c = constants.mma_outer;
  const mma_outer::Variant& variant = mma_outer::kVariants[schedule.variant];
  const mma_outer::Division division = mma_outer::divide(variant, problem, device);
  const double rows = real(problem.m) / real(division.tiles_down);
  const double cols = std::min(real(mma_outer::kTileN), real(problem.n));
  const double strips = ceil_ratio(rows, mma_outer::kStripRows);
  const auto load = [&](const layout::Lines& lines) {
    return real(problem.k) * (c.load + (lines.major == layout::Major::k ? c.k_major_load : 0));
  };
  const double work =
      rows * load(layout::lines_of_a(problem)) + cols * load(layout::lines_of_b(problem)) +
      rows * cols * (mma_outer::stores_plainly(problem) ? c.store : c.general_store);
  const Blocks blocks{
      real(problem.batch) * real(division.tiles_down) * real(division.tiles_across),
      real(mma_outer::resident_blocks(variant, device)),
      work + strips * c.strip + variant.depth * c.block,
      work + strips * c.strip_latency + variant.depth * c.depth_latency + c.block_latency};
  const bool in_sectors = problem.d.strides.col == 1 && problem.d.strides.row % 16 == 0;
  const double writes = in_sectors ? 1 : c.unaligned_write_slowdown;
  return c.start_us + with_memory(blocks,
                                  memory_us(problem, schedule, device, constants.memory, writes),
                                  device, constants.memory);
}

double pack_cost(const Problem& panel, const Plan& plan, const Device& device,
                 const Constants& constants) {
  const ScratchParts parts = scratch_parts(panel, plan);
  double time = constants.scratch.pack_us + crowding_us(panel, plan, device, constants.scratch);
  if (parts.a > 0) time += pack_us(layout::lines_of_a(panel), parts.a, device, constants);
  if (parts.b > 0) time += pack_us(layout::lines_of_b(panel), parts.b, device, constants);
  return time;
}

}  // namespace mygemm::planner
