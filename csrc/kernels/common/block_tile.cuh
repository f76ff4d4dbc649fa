// What the kernels with one block for each tile of D share: their arguments, the way from a block's
// index to its work, and the launch.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/math.h"
#include "kernels/common/groups.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/common/operand_view.h"
#include "kernels/common/warmup.cuh"
#include "kernels/epilogue/epilogue.cuh"
#include "layout/divisor.h"
#include "layout/groups.h"
#include "layout/k_slice.h"
#include "layout/lines.h"
#include "layout/tile_order.h"

namespace mygemm {

template <class Element>
struct Source {
  const Element* data;
  OperandView view;
  bool has_vectors;        ///< Of the width that the kernel loads.
  bool has_words = false;  ///< Likewise, of layout::word_elements.
};

template <class Element>
struct TileArguments {
  Source<Element> a;
  Source<Element> b;
  Warmup warmup;
  LinearEpilogue<Element> epilogue;
  bool d_rows_have_vectors;
  bool stores_by_columns;  ///< See column_store.cuh.
  layout::KSlices slices;
  layout::Divisor splits;
  layout::Divisor tiles;
  layout::TileOrder order;
  int first_entry;
  Groups groups;
};

/// The configuration of a kernel's instance for grouped products.
template <class Config>
struct ForGroups : Config {};

template <class Config>
inline constexpr bool kIsForGroups = false;
template <class Config>
inline constexpr bool kIsForGroups<ForGroups<Config>> = true;

/// One tile of one entry, summed over one slice of K.
struct BlockTile {
  int entry;
  std::int64_t d_entry;
  int row;
  int col;
  int k_begin;
  int k_length;
  int row_end = 0;  ///< These two are of a grouped product.
  bool has_group = true;
};

/// The grid has a block for every tile that there could be. Those left over store nothing.
template <class Config, class Element>
MYGEMM_DEVICE BlockTile tile_in_group(const TileArguments<Element>& arguments, unsigned block) {
  const GroupTile tile = GroupWalk(arguments.groups, static_cast<int>(threadIdx.x % kWarpSize))
                             .find(static_cast<int>(block));
  const bool has_group = tile.row_end > 0 && tile.group != kNoGroup;
  const int entry = has_group ? tile.group : 0;
  const layout::KSlice k =
      arguments.groups.cuts_k ? layout::KSlice{tile.begin, tile.end} : arguments.slices[0];
  return {entry,
          entry,
          tile.row,
          tile.col * Config::kTileN,
          static_cast<int>(k.begin),
          has_group ? static_cast<int>(k.end - k.begin) : 0,
          tile.row_end,
          has_group};
}

/// The arguments as the tile's store must see them: to a group, D ends with its own rows.
template <class Config, class Element>
MYGEMM_DEVICE decltype(auto) for_store(const TileArguments<Element>& arguments,
                                       [[maybe_unused]] const BlockTile& tile) {
  if constexpr (kIsForGroups<Config>) {
    TileArguments<Element> own = arguments;
    own.epilogue.m = tile.row_end;
    if (!tile.has_group) own.epilogue.c = nullptr;
    return own;
  } else {
    return arguments;
  }
}

/// It divides nothing: with one block on an SM, the whole SM would wait for that.
template <class Config, class Element>
MYGEMM_DEVICE BlockTile block_tile(const TileArguments<Element>& arguments, unsigned block) {
  if constexpr (kIsForGroups<Config>) return tile_in_group<Config>(arguments, block);
  const layout::Divisor::Result by_tile = arguments.tiles.divide(static_cast<int>(block));
  const layout::Divisor::Result by_slice = arguments.splits.divide(by_tile.quotient);
  const int entry = arguments.first_entry + by_slice.quotient;
  const layout::TilePosition tile = arguments.order[by_tile.remainder];
  const layout::KSlice k = arguments.slices[by_slice.remainder];
  return {entry,
          std::int64_t{entry} * arguments.splits.divisor + by_slice.remainder,
          tile.row * Config::kTileM,
          tile.col * Config::kTileN,
          static_cast<int>(k.begin),
          static_cast<int>(k.end - k.begin)};
}

/// Calls `visit(a_is_k_major, b_is_k_major)` with two std::bool_constants. A kernel holds a main
/// loop for each order of its operands, and the rest of its code once.
template <class Element, class Visitor>
MYGEMM_DEVICE void dispatch_orders(const TileArguments<Element>& arguments, Visitor&& visit) {
  const std::true_type yes;
  const std::false_type no;
  if (arguments.a.view.k_major) {
    arguments.b.view.k_major ? visit(yes, yes) : visit(yes, no);
  } else {
    arguments.b.view.k_major ? visit(no, yes) : visit(no, no);
  }
}

/// Config gives Element, kTileM, kTileN, kThreads and kWidth, the number of elements
/// in a vector load.
template <class Config, class Element = typename Config::Element>
TileArguments<Element> tile_arguments(const Launch& launch) {
  const Problem& problem = launch.problem;
  const auto source = [&](const void* data, const layout::Lines& lines, Cut across) {
    // A group may start anywhere along a line that is cut.
    const bool is_cut = problem.cut == (lines.major == layout::Major::k ? Cut::k : across);
    return Source<Element>{static_cast<const Element*>(data), OperandView::of(lines),
                           !is_cut && lines.has_vectors(Config::kWidth),
                           !is_cut && lines.has_words()};
  };
  // About the side of the square that a hundred or two blocks, running together, should cover.
  constexpr int kBandRows = 16;
  const int rows = static_cast<int>(ceil_div(problem.m, Config::kTileM));
  const int cols = static_cast<int>(ceil_div(problem.n, Config::kTileN));
  const int splits = launch.schedule.splits;
  const layout::Lines d = layout::lines_of_output(problem.d, problem);
  return {
      source(launch.operands.a, layout::lines_of_a(problem), Cut::m),
      source(launch.operands.b, layout::lines_of_b(problem), Cut::n),
      Warmup::of(launch),
      LinearEpilogue<Element>::of(problem, launch.operands),
      d.major == layout::Major::k && d.vectorizable(),
      layout::has_skewed_rows(d, Config::kWidth),
      layout::KSlices::of(problem.k, splits),
      layout::Divisor::of(splits),
      layout::Divisor::of(rows * cols),
      {rows, cols, smaller(rows, kBandRows)},
      0,
      problem.grouped() ? Groups::of(launch, Config::kTileM, Config::kTileN, kBandRows) : Groups{}};
}

/// Calls `launch(Config{})`, or the same with ForGroups<Grouped> if the product is grouped. The
/// planner gives those only to a variant that kTakesGroups.
template <class Config, bool kTakesGroups, class Grouped = Config, class Launcher>
void dispatch_groups([[maybe_unused]] const Problem& problem, Launcher launch) {
  if constexpr (kTakesGroups) {
    if (problem.grouped()) return launch(ForGroups<Grouped>{});
  }
  launch(Config{});
}

template <class Config, auto kKernel>
void launch_tiles(const Launch& launch, int shared_bytes) {
  const Problem& problem = launch.problem;
  auto arguments = tile_arguments<Config>(launch);
  if constexpr (kIsForGroups<Config>) {
    const std::int64_t blocks =
        layout::most_tile_rows(problem, Config::kTileM) * arguments.order.cols;
    return launch_kernel<kKernel>({blocks, Config::kThreads, shared_bytes}, launch.queue,
                                  arguments);
  }
  // One entry with more tiles than a grid has blocks would be terabytes. A whole batch can have
  // that many, and then takes several launches.
  const std::int64_t blocks_per_entry =
      std::int64_t{arguments.order.count()} * launch.schedule.splits;
  const std::int64_t most_entries = larger<std::int64_t>(kMaxExtent / blocks_per_entry, 1);
  for (std::int64_t first = 0; first < problem.batch; first += most_entries) {
    arguments.first_entry = static_cast<int>(first);
    const std::int64_t blocks = smaller(most_entries, problem.batch - first) * blocks_per_entry;
    launch_kernel<kKernel>({blocks, Config::kThreads, shared_bytes}, launch.queue, arguments);
  }
}

}  // namespace mygemm
