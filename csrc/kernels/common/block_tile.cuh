// What the kernels with one block for each tile of D share: their arguments, the way from a block's
// index to its work, and the launch.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/math.h"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/common/operand_view.h"
#include "kernels/common/warmup.cuh"
#include "kernels/epilogue/epilogue.cuh"
#include "layout/divisor.h"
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

/// It divides nothing: with one block on an SM, the whole SM would wait for that.
template <class Config, class Element>
MYGEMM_DEVICE BlockTile block_tile(const TileArguments<Element>& arguments, unsigned block) {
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
  const auto source = [](const void* data, const layout::Lines& lines) {
    return Source<Element>{static_cast<const Element*>(data), OperandView::of(lines),
                           lines.has_vectors(Config::kWidth), lines.has_words()};
  };
  // About the side of the square that a hundred or two blocks, running together, should cover.
  constexpr int kBandRows = 16;
  const int rows = static_cast<int>(ceil_div(problem.m, Config::kTileM));
  const int cols = static_cast<int>(ceil_div(problem.n, Config::kTileN));
  const int splits = launch.schedule.splits;
  const layout::Lines d = layout::lines_of_output(problem.d, problem);
  return {source(launch.operands.a, layout::lines_of_a(problem)),
          source(launch.operands.b, layout::lines_of_b(problem)),
          Warmup::of(launch),
          LinearEpilogue<Element>::of(problem, launch.operands),
          d.major == layout::Major::k && d.vectorizable(),
          layout::has_skewed_rows(d, Config::kWidth),
          layout::KSlices::of(problem.k, splits),
          layout::Divisor::of(splits),
          layout::Divisor::of(rows * cols),
          {rows, cols, smaller(rows, kBandRows)},
          0};
}

template <class Config, auto kKernel>
void launch_tiles(const Launch& launch, int shared_bytes) {
  const Problem& problem = launch.problem;
  auto arguments = tile_arguments<Config>(launch);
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
