// The cost of the kernels that run a grid of equal blocks. Each only counts what a block does, and
// one formula turns that into time.
#include "kernels/simt/gemv/spec.h"
#include "kernels/simt/naive/spec.h"
#include "kernels/simt/outer/spec.h"
#include "kernels/simt/tiled/spec.h"
#include "kernels/simt/tiny/spec.h"
#include "kernels/sm80/mma/spec.h"
#include "kernels/sm80/mma_direct/spec.h"
#include "kernels/sm80/mma_fp32/spec.h"
#include "kernels/sm80/mma_outer/spec.h"
#include "kernels/sm80/wmma/spec.h"
#include "layout/mma_fragment.h"
#include "planner/cost/cost.h"
#include "planner/cost/terms.h"
#include "planner/rates.h"

namespace mygemm::planner {
namespace {

using layout::Lines;
using layout::Major;

/// The work of one block.
struct Block {
  double rows;  ///< Of its outputs.
  double cols;
  int threads;
  int resident;  ///< On one SM.
  double multiply_cycles = 0;
  double turns = 0;
  double shared_bytes = 0;  ///< That it reads.
  double vector_bytes = 0;
  double gathered = 0;  ///< Elements.
  double l2_bytes = 0;
  double entries = 1;

  void load(const Lines& operand, double elements, bool in_vectors) {
    l2_bytes += elements * operand.element_bytes;
    if (in_vectors) {
      vector_bytes += elements * operand.element_bytes;
    } else {
      // Small elements move in words where they can.
      gathered +=
          operand.has_words() ? elements / layout::word_elements(operand.element_bytes) : elements;
    }
  }
};

Block tile_of(const Problem& problem, int tile_m, int tile_n, int threads, int resident) {
  return {real(smaller<std::int64_t>(tile_m, problem.m)),
          real(smaller<std::int64_t>(tile_n, problem.n)), threads, std::max(resident, 1)};
}

double grid_cost(const Block& block, const Problem& problem, const Schedule& schedule,
                 const Device& device, const KernelConstants& own, const Constants& constants) {
  const GridConstants& c = constants.grid;
  const MemoryConstants& memory = constants.memory;
  const double count = ceil_ratio(real(problem.batch), block.entries) * schedule.splits *
                       ceil_ratio(real(problem.m), block.rows) *
                       ceil_ratio(real(problem.n), block.cols);
  const Lines d = layout::lines_of_output(problem.d, problem);
  const bool aligned = d.major == Major::k && d.has_vectors(smaller(4, d.vector_elements()));
  const double warps = block.threads / 32.0;

  // Cycles for which a block keeps its SM from others' work, and those that it takes alone.
  const double busy =
      block.multiply_cycles * own.multiply_slowdown + block.shared_bytes / 128 * c.shared_line +
      block.vector_bytes / 128 * own.load + block.gathered / 32 * own.gather +
      warps * c.warp_start +
      block.entries * block.rows * block.cols / 32 * own.store * (aligned ? 1 : c.unaligned_store);
  const double alone = busy * std::max(1.0, c.warps_to_saturate / warps) + block.turns * own.turn +
                       block.gathered / block.threads * c.gather_latency + c.block_latency;
  const double per_sm = ceil_ratio(count, device.sm_count);
  const double sharing = std::min(per_sm, real(block.resident));
  // Blocks drift apart, so the last wave of many costs only its share.
  const double waves = (ceil_ratio(per_sm, sharing) + per_sm / sharing) / 2;
  const double cycles = overlapped((per_sm - waves) * busy, waves * (alone - busy)) + waves * busy;

  const double straddling = block.cols == real(problem.n) ? 0 : aligned ? straddling_share(d) : 1;
  double memory_time = write_us(problem, schedule, block.cols, straddling, device, memory);
  if (problem.k > 0) {
    memory_time += read_us(problem.a, layout::lines_of_a(problem).bytes(), device, memory) +
                   read_us(problem.b, layout::lines_of_b(problem).bytes(), device, memory);
  }
  const double times[] = {cycles_to_us(cycles, device),
                          l2_us(count * block.l2_bytes, device, memory), memory_time};
  const double joined = well_overlapped(times[0], times[1], times[2]);
  const double multiplying = cycles_to_us(per_sm * block.multiply_cycles, device);
  // The blocks of one wave all load first, and all store last.
  return own.start_us + joined +
         throttling_us(multiplying, count * block.l2_bytes, device, memory) +
         (times[0] + times[1] + times[2] - joined) * c.in_step / std::sqrt(waves);
}

double depth_of(const Problem& problem, const Schedule& schedule) {
  return ceil_ratio(real(problem.k), schedule.splits);
}

/// A block that copies tiles of A and B to shared memory, and multiplies them there.
struct StagedTile {
  int m;
  int n;
  int k;
  int threads;
  int resident;  ///< By registers.
  int shared_bytes;
  double rate;
  double fragment_bytes;  ///< Read from shared memory for each multiply-add.
  int load_width;         ///< Elements.
  int least_k = k;        ///< The last tile stops at a multiple of this.
};

double staged_cost(const StagedTile& tile, const Problem& problem, const Schedule& schedule,
                   const Device& device, const KernelConstants& own, const Constants& constants) {
  Block block = tile_of(problem, tile.m, tile.n, tile.threads,
                        std::min(device.shared_bytes_per_sm / tile.shared_bytes, tile.resident));
  const double depth = depth_of(problem, schedule);
  const double terms = real(tile.m * tile.n) * ceil_ratio(depth, tile.least_k) * tile.least_k;
  block.multiply_cycles = terms / tile.rate;
  block.shared_bytes = terms * tile.fragment_bytes;
  block.turns = ceil_ratio(depth, tile.k);
  // The loop for a tile that hangs over an edge has checks, and its copies come in bursts.
  if (block.rows < tile.m || block.cols < tile.n) block.turns *= 1.5;
  // A last step that is cut short is copied a chunk at a time.
  if (problem.k % tile.k != 0) block.turns += 2;
  const Lines a = layout::lines_of_a(problem);
  const Lines b = layout::lines_of_b(problem);
  block.load(a, block.rows * depth, a.has_vectors(tile.load_width));
  block.load(b, block.cols * depth, b.has_vectors(tile.load_width));
  return grid_cost(block, problem, schedule, device, own, constants);
}

}  // namespace

double naive_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                  const Constants& constants) {
  const int threads = naive::kVariants[schedule.variant].threads;
  const auto cols = static_cast<int>(smaller<std::int64_t>(problem.n, threads));
  Block block =
      tile_of(problem, threads / cols, cols, threads, device.max_threads_per_sm / threads);
  block.entries = threads / (block.rows * block.cols);
  // The cache lines that a warp's two loads touch.
  const auto lines = [&](double lanes, std::int64_t stride) {
    return 1 + (lanes - 1) * std::min(1.0, real(stride) * size_of(problem.dtype()) / 128);
  };
  const double across = std::min(block.cols, 32.0);
  const double down = std::min(block.rows, 32 / across);
  block.turns = real(problem.k);
  block.multiply_cycles = block.turns * threads / cuda_core_rate(problem.dtype(), device);
  block.vector_bytes = block.turns * threads * 4 * (32 / across / down) *
                       (lines(down, problem.a.strides.row) + lines(across, problem.b.strides.col));
  return grid_cost(block, problem, schedule, device, constants.naive, constants);
}

double tiny_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                 const Constants& constants) {
  const tiny::Variant& variant = tiny::kVariants[schedule.variant];
  Block block{real(problem.m), real(problem.n), tiny::kThreads,
              std::min(device.shared_bytes_per_sm / tiny::kSharedBytes,
                       device.max_threads_per_sm / tiny::kThreads)};
  block.entries =
      std::min(real(tiny::entries_per_block(variant, problem, device)), real(problem.batch));
  const double patches = block.entries * tiny::patches_per_entry(variant, problem);
  const double steps = patches * real(problem.k);
  block.multiply_cycles =
      steps * variant.thread_m * variant.thread_n / cuda_core_rate(problem.dtype(), device);
  // Finding a patch, and storing each of its rows, take about 50 instructions each.
  block.multiply_cycles += patches * (1 + variant.thread_m) * 50 / 128;
  block.shared_bytes =
      steps * (variant.thread_m + variant.thread_n) * size_of(accumulator_of(problem.dtype()));
  block.turns = ceil_ratio(patches, tiny::kThreads) * real(problem.k) *
                (variant.thread_m + variant.thread_n) / 8;
  for (const Lines& lines : {layout::lines_of_a(problem), layout::lines_of_b(problem)}) {
    block.load(lines, block.entries * real(lines.count * lines.length),
               lines.length % 4 != 2 && lines.dense());
  }
  return grid_cost(block, problem, schedule, device, constants.tiny, constants);
}

double gemv_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                 const Constants& constants) {
  const gemv::Variant& variant = gemv::kVariants[schedule.variant];
  const DType dtype = problem.dtype();
  const bool takes_dots = variant.major == Major::k;
  const int rows = problem.m > 1 ? gemv::kMaxRows : 1;
  const int width = gemv::load_width(size_of(dtype));
  const int cols = gemv::block_columns(variant, dtype);
  Block block = tile_of(problem, gemv::kMaxRows, cols, gemv::kThreads, rows > 1 ? 2 : 4);

  const Lines b = layout::lines_of_b(problem);
  const bool in_vectors =
      gemv::in_vectors(b, variant.major) &&
      (!takes_dots || gemv::in_vectors(layout::lines_of_a(problem), variant.major));
  const double depth = depth_of(problem, schedule);
  // In a turn every thread has four loads in flight.
  block.turns =
      ceil_ratio(depth, takes_dots ? variant.lanes * width : 4 * gemv::kThreads / variant.lanes);
  const double shuffles =
      takes_dots ? 5 * gemv::kTeamColumns : width * std::log2(32 / variant.lanes);
  block.multiply_cycles = rows * depth * cols / cuda_core_rate(dtype, device);
  block.shared_bytes = rows * shuffles * gemv::kThreads * 16;
  // Each of an ordered variant's single loads uses a little of many sectors.
  block.load(b, depth * block.cols * (variant.ordered && !in_vectors ? 8 : 1), in_vectors);
  // A narrow strip still takes a cache line from each row.
  if (!takes_dots) block.l2_bytes = std::max(block.l2_bytes, depth * 128);
  return grid_cost(block, problem, schedule, device, constants.gemv, constants);
}

double outer_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                  const Constants& constants) {
  const outer::Variant& variant = outer::kVariants[schedule.variant];
  const outer::Division division = outer::divide(variant, problem, device);
  Block block =
      tile_of(problem, division.tile_m, division.tile_n(), outer::kThreads, variant.blocks_per_sm);
  block.multiply_cycles =
      block.rows * division.tile_n() * variant.depth / cuda_core_rate(problem.dtype(), device);
  block.gathered = (block.rows + block.cols) * variant.depth;
  block.turns = ceil_ratio(block.rows + block.cols, outer::kThreads);
  return grid_cost(block, problem, schedule, device, constants.outer, constants);
}

double mma_outer_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                      const Constants& constants) {
  const mma_outer::Variant& variant = mma_outer::kVariants[schedule.variant];
  const mma_outer::Division division = mma_outer::divide(variant, problem, device);
  Block block = tile_of(problem, division.tile_m, mma_outer::kTileN, mma_outer::kThreads,
                        mma_outer::resident_blocks(variant, device));
  block.multiply_cycles =
      block.rows * block.cols * variant.depth / mma_rate(problem.dtype(), device);
  block.gathered = (division.tile_m + mma_outer::kTileN) * variant.depth;
  block.turns = ceil_ratio(block.rows, mma_outer::kStripRows);
  // The general epilogue takes several times the instructions.
  if (!mma_outer::stores_plainly(problem)) block.turns *= 2;
  return grid_cost(block, problem, schedule, device, constants.mma_outer, constants);
}

double mma_direct_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                       const Constants& constants) {
  const mma_direct::Variant& variant = mma_direct::kVariants[schedule.variant];
  Block block = tile_of(
      problem, variant.tile_m, variant.tile_n, 32 * variant.warps,
      std::min(mma_direct::blocks_per_sm(variant), device.max_threads_per_sm / 32 / variant.warps));
  const double depth = depth_of(problem, schedule);
  const double steps = ceil_ratio(depth, mma_direct::kStepK);
  const int area = variant.tile_m * variant.tile_n;
  // Cutting a float32 value into terms takes about six instructions.
  const double step =
      variant.splits_float32
          ? 6 * (area / split_fp32_rate(device) + (variant.tile_m + variant.tile_n) / 128.0)
          : area / mma_rate(problem.dtype(), device);
  block.multiply_cycles = steps * mma_direct::kStepK * step;
  block.turns = ceil_ratio(steps, variant.warps);
  block.shared_bytes = 2 * mma_direct::shared_bytes(variant);
  const auto load = [&](const Lines& lines, int tile_extent, double extent) {
    // A load's time is that of the cache lines that it touches, however little it takes of each.
    const double elements = steps * mma_direct::kStepK * (lines.major == Major::k ? extent : 32);
    if (mma_direct::loads_vectors(lines, tile_extent)) {
      block.vector_bytes += elements * lines.element_bytes;
    } else {
      block.gathered += steps * mma_direct::kStepK * tile_extent;
    }
    block.l2_bytes += depth * extent * lines.element_bytes;
  };
  load(layout::lines_of_a(problem), variant.tile_m, block.rows);
  load(layout::lines_of_b(problem), variant.tile_n, block.cols);
  return grid_cost(block, problem, schedule, device, constants.mma_direct, constants);
}

double tiled_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                  const Constants& constants) {
  const tiled::Variant& variant = tiled::kVariants[schedule.variant];
  const DType dtype = problem.dtype();
  const StagedTile tile{
      variant.tile_m,
      variant.tile_n,
      tiled::tile_k(variant, dtype),
      tiled::threads(variant),
      tiled::blocks_per_sm(variant, dtype),
      tiled::shared_bytes(variant),
      cuda_core_rate(dtype, device),
      size_of(accumulator_of(dtype)) * (1.0 / variant.thread_m + 1.0 / variant.thread_n),
      tiled::load_width(dtype),
      tiled::steps_at_once(variant)};
  return staged_cost(tile, problem, schedule, device, constants.tiled, constants);
}

double wmma_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                 const Constants& constants) {
  const wmma::Variant& variant = wmma::kVariants[schedule.variant];
  const StagedTile tile{variant.tile_m,
                        variant.tile_n,
                        variant.tile_k,
                        wmma::threads(variant),
                        variant.blocks_per_sm,
                        wmma::shared_bytes(variant),
                        mma_rate(problem.dtype(), device),
                        2 * 2.0 / wmma::kWarpSide,
                        kVectorBytes / 2};
  return staged_cost(tile, problem, schedule, device, constants.wmma, constants);
}

double mma_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                const Constants& constants) {
  const mma::Variant& variant = mma::kVariants[schedule.variant];
  const DType dtype = problem.dtype();
  const StagedTile tile{variant.tile_m,
                        variant.tile_n,
                        mma::tile_k(variant, dtype),
                        mma::threads(variant),
                        variant.blocks_per_sm,
                        mma::shared_bytes(variant, device.code_capability),
                        mma_rate(dtype, device),
                        size_of(dtype) * (1.0 / variant.warp_m + 1.0 / variant.warp_n),
                        kVectorBytes / size_of(dtype)};
  return staged_cost(tile, problem, schedule, device, constants.mma, constants);
}

double mma_fp32_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                     const Constants& constants) {
  const mma_fp32::Variant& variant = mma_fp32::kVariants[schedule.variant];
  // A tall tile skips the fragments of its lower half that lie past the edge.
  const auto rows = static_cast<int>(std::min<std::int64_t>(
      variant.tile_m, round_up(std::max<std::int64_t>(problem.m, 32), layout::kFragmentExtent)));
  // Every byte that reaches a register is cut there, so the fragments' cost includes the cutting.
  const StagedTile tile{
      rows,
      variant.tile_n,
      mma_fp32::tile_k(variant),
      mma_fp32::threads(variant),
      variant.blocks_per_sm,
      mma_fp32::shared_bytes(variant),
      split_fp32_rate(device) / mma_fp32::products(variant),
      size_of(variant.dtype) * (1.0 / std::min(variant.warp_m, rows) + 1.0 / variant.warp_n) * 4,
      kVectorBytes / size_of(variant.dtype)};
  return staged_cost(tile, problem, schedule, device, constants.mma_fp32, constants);
}

}  // namespace mygemm::planner
