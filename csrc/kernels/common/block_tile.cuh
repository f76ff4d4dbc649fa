// What the kernels with one block for each tile of D share: their arguments, the way from a block's
// index to its work, and the launch.
#pragma once

#include <cstdint>

#include "core/math.h"
#include "kernels/common/epilogue.cuh"
#include "kernels/common/factor.h"
#include "kernels/common/launch_kernel.cuh"
#include "layout/k_slice.h"

namespace mygemm {

template <class Element>
struct Source {
  const Element* data;
  Factor factor;
  bool has_vectors;  ///< Of the width that the kernel loads.
};

template <class Element>
struct TileArguments {
  Source<Element> a;
  Source<Element> b;
  Epilogue<Element> epilogue;
  int k;
  int splits;
  int tiles_m;
  int tiles_n;
  int first_entry;
};

/// One tile of one entry, summed over one slice of K.
struct BlockTile {
  int entry;
  std::int64_t d_entry;
  int row;
  int col;
  int k_begin;
  int k_length;
};

template <class Config, class Element>
MYGEMM_DEVICE BlockTile this_block_tile(const TileArguments<Element>& arguments) {
  const unsigned tiles = arguments.tiles_m * arguments.tiles_n;
  const unsigned splits = arguments.splits;
  const int slice = static_cast<int>(blockIdx.x / tiles % splits);
  const int entry = arguments.first_entry + static_cast<int>(blockIdx.x / tiles / splits);
  // Tiles go down bands of rows, so that the blocks which run together share operands in L2.
  constexpr unsigned kBand = 8;
  const unsigned band_row = blockIdx.x % tiles / (kBand * arguments.tiles_n) * kBand;
  const unsigned in_band = blockIdx.x % tiles % (kBand * arguments.tiles_n);
  const unsigned height = smaller(kBand, arguments.tiles_m - band_row);
  const struct {
    int row, col;
  } tile{static_cast<int>(band_row + in_band % height), static_cast<int>(in_band / height)};
  const layout::KSlice k = layout::k_slice(arguments.k, arguments.splits, slice);
  return {entry,
          std::int64_t{entry} * arguments.splits + slice,
          tile.row * Config::kTileM,
          tile.col * Config::kTileN,
          static_cast<int>(k.begin),
          static_cast<int>(k.end - k.begin)};
}

/// Config gives Element, kTileM, kTileN, kThreads, kSharedBytes and kWidth, the number of elements
/// in a vector load.
template <class Config, auto kKernel>
void launch_tiles(const Launch& launch) {
  using Element = typename Config::Element;
  const Problem& problem = launch.problem;
  const auto source = [](const void* data, const Factor& factor) {
    return Source<Element>{static_cast<const Element*>(data), factor,
                           factor.has_vectors(Config::kWidth)};
  };
  TileArguments<Element> arguments{source(launch.operands.a, factor_a(problem)),
                                   source(launch.operands.b, factor_b(problem)),
                                   Epilogue<Element>::of(problem, launch.operands),
                                   static_cast<int>(problem.k),
                                   launch.schedule.splits,
                                   static_cast<int>(ceil_div(problem.m, Config::kTileM)),
                                   static_cast<int>(ceil_div(problem.n, Config::kTileN)),
                                   0};

  // One entry with more tiles than a grid has blocks would be terabytes. A whole batch can have
  // that many, and then takes several launches.
  const std::int64_t blocks_per_entry =
      std::int64_t{arguments.tiles_m} * arguments.tiles_n * arguments.splits;
  const std::int64_t most_entries = larger<std::int64_t>(kMaxExtent / blocks_per_entry, 1);
  for (std::int64_t first = 0; first < problem.batch; first += most_entries) {
    arguments.first_entry = static_cast<int>(first);
    const std::int64_t blocks = smaller(most_entries, problem.batch - first) * blocks_per_entry;
    launch_kernel<kKernel>({blocks, Config::kThreads, Config::kSharedBytes}, launch.queue,
                           arguments);
  }
}

}  // namespace mygemm
