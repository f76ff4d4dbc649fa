// The cost of tiled, wmma, mma and mma_fp32, which differ only in what multiplies a tile.
#include <utility>

#include "kernels/simt/tiled/spec.h"
#include "kernels/sm80/mma/spec.h"
#include "kernels/sm80/mma_fp32/spec.h"
#include "kernels/sm80/wmma/spec.h"
#include "layout/mma_fragment.h"
#include "planner/cost.h"
#include "planner/cost_terms.h"
#include "planner/rates.h"

namespace mygemm::planner {
namespace {

struct TileShape {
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

double tile_cost(const TileShape& tile, const Problem& problem, const Schedule& schedule,
                 const Device& device, const TileConstants& c, const MemoryConstants& memory) {
  const double rows = std::min(real(tile.m), real(problem.m));
  const double cols = std::min(real(tile.n), real(problem.n));
  const double depth = std::ceil(real(problem.k) / schedule.splits);
  const double steps = ceil_ratio(depth, tile.k);
  const double bytes = size_of(problem.dtype());

  double gathered = 0;
  double waited_for = 0;  // Of those, the ones too small for an asynchronous copy.
  double mn_major = 0;
  for (const auto& [lines, extent] : {std::pair{layout::lines_of_a(problem), rows},
                                      std::pair{layout::lines_of_b(problem), cols}}) {
    const bool k_major = lines.major == layout::Major::k;
    if (!k_major) ++mn_major;
    if (problem.k == 0 || lines.has_vectors(tile.load_width)) continue;
    const double elements = std::max(extent, 32.0) * tile.k;
    gathered += elements;
    if (bytes < 4 && !lines.has_words()) waited_for += elements;
  }
  const double mean_k = steps == 0 ? 0 : ceil_ratio(depth, tile.least_k) * tile.least_k / steps;
  const double step =
      real(tile.m * tile.n) * mean_k * (c.multiply / tile.rate + c.fragment * tile.fragment_bytes) +
      (tile.m + tile.n) * tile.k * bytes * c.copy + gathered * c.gather +
      waited_for * c.narrow_gather;
  const double step_alone =
      step * std::max(1.0, c.warps_to_saturate * 32 / tile.threads) + c.step_latency +
      (rows < tile.m || cols < tile.n ? c.ragged_latency : 0) +
      (gathered * c.gather_latency + waited_for * c.narrow_latency) / tile.threads +
      mn_major * c.mn_major_latency;
  const bool unaligned_rows = problem.d.strides.col != 1 || problem.d.strides.row % 4 != 0;
  const double stores = rows * cols * (unaligned_rows ? c.unaligned_store : c.store);

  Blocks blocks{};
  blocks.count = real(problem.batch) * ceil_ratio(real(problem.m), tile.m) *
                 ceil_ratio(real(problem.n), tile.n) * schedule.splits;
  blocks.resident = std::clamp(device.shared_bytes_per_sm / tile.shared_bytes, 1, tile.resident);
  // A block that has its SM to itself keeps nobody waiting: its latency is all there is.
  blocks.busy = blocks.resident == 1 ? 0 : steps * step + stores + c.block;
  blocks.latency = steps * step_alone + stores + c.block_latency +
                   real(tile.m * tile.n) / tile.threads * c.store_latency;
  return c.start_us +
         overlapped(
             {blocks.microseconds(device, memory),
              l2_us(blocks.count * depth * (rows + cols) * bytes, device, memory),
              memory_us(
                  problem, schedule, device, memory,
                  unaligned_rows ? c.unaligned_write_slowdown + c.edge_bytes / (cols * bytes) : 1) *
                  (gathered > 0 ? 1 + c.gather_slowdown : 1)},
             memory.overlap);
}

}  // namespace

double tiled_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                  const Constants& constants) {
  const tiled::Variant& variant = tiled::kVariants[schedule.variant];
  const DType dtype = problem.dtype();
  const TileShape tile{
      variant.tile_m,
      variant.tile_n,
      tiled::tile_k(variant, dtype),
      tiled::threads(variant),
      std::max(tiled::blocks_per_sm(variant, dtype), 1),
      tiled::shared_bytes(variant),
      cuda_core_rate(dtype, device),
      size_of(accumulator_of(dtype)) * (1.0 / variant.thread_m + 1.0 / variant.thread_n),
      tiled::load_width(dtype),
      tiled::steps_at_once(variant)};
  return tile_cost(tile, problem, schedule, device, constants.tiled, constants.memory);
}

double wmma_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                 const Constants& constants) {
  const wmma::Variant& variant = wmma::kVariants[schedule.variant];
  const TileShape tile{variant.tile_m,
                       variant.tile_n,
                       variant.tile_k,
                       wmma::threads(variant),
                       variant.blocks_per_sm,
                       wmma::shared_bytes(variant),
                       mma_rate(problem.dtype(), device),
                       2 * 2.0 / wmma::kWarpSide,
                       kVectorBytes / 2};
  return tile_cost(tile, problem, schedule, device, constants.wmma, constants.memory);
}

double mma_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                const Constants& constants) {
  const mma::Variant& variant = mma::kVariants[schedule.variant];
  const DType dtype = problem.dtype();
  const TileShape tile{variant.tile_m,
                       variant.tile_n,
                       mma::tile_k(variant, dtype),
                       mma::threads(variant),
                       variant.blocks_per_sm,
                       mma::shared_bytes(variant, device.code_capability),
                       mma_rate(dtype, device),
                       size_of(dtype) * (1.0 / variant.warp_m + 1.0 / variant.warp_n),
                       kVectorBytes / size_of(dtype)};
  return tile_cost(tile, problem, schedule, device, constants.mma, constants.memory);
}

double mma_fp32_cost(const Problem& problem, const Schedule& schedule, const Device& device,
                     const Constants& constants) {
  const mma_fp32::Variant& variant = mma_fp32::kVariants[schedule.variant];
  // A tall tile skips the fragments of its lower half that lie past the edge.
  const auto rows = static_cast<int>(std::min<std::int64_t>(
      variant.tile_m, round_up(std::max<std::int64_t>(problem.m, 32), layout::kFragmentExtent)));
  // Every byte that reaches a register is cut there, so the fragments' cost includes the cutting.
  const TileShape tile{
      rows,
      variant.tile_n,
      mma_fp32::tile_k(variant),
      mma_fp32::threads(variant),
      variant.blocks_per_sm,
      mma_fp32::shared_bytes(variant),
      split_fp32_rate(device) / mma_fp32::products(variant),
      size_of(variant.dtype) * (1.0 / std::min(variant.warp_m, rows) + 1.0 / variant.warp_n),
      kVectorBytes / size_of(variant.dtype)};
  // The low tile with one team is there for batch invariance. Its short stages stream less well.
  const double slowdown = variant.tile_m == layout::kFragmentExtent && variant.teams == 1 ? 1.2 : 1;
  return slowdown *
         tile_cost(tile, problem, schedule, device, constants.mma_fp32, constants.memory);
}

}  // namespace mygemm::planner
