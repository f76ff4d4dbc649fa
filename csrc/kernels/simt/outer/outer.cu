// outer: a sum of a few outer products, whose whole cost is writing D.
//
// A block owns a tile of D, and loads all of K for its rows and columns into shared memory at once.
// A team of threads lies across the tile. A thread keeps four columns of B in registers and walks
// down its team's rows, finishing four outputs in each. So there is no pipeline to fill and no tile
// of sums to drain, and stores flow from the first row on. The bits are naive's.
#include <cstdint>
#include <iterator>

#include "kernels/common/block_tile.cuh"
#include "kernels/common/dispatch.cuh"
#include "kernels/launch.h"
#include "kernels/simt/outer/spec.h"
#include "layout/divisor.h"
#include "ptx/dependent_launch.cuh"

namespace mygemm::outer {
namespace {

constexpr int kRun = 4;
using Run = Vector<float, kRun>;
using Sums = Vector<float, kThreadColumns>;

template <class Element>
struct Arguments {
  Source<Element> a;  ///< It has vectors only if it is K-major and they fill K.
  Source<Element> b;
  Warmup warmup;
  LinearEpilogue<Element> epilogue;
  bool stores_vectors;
  int k;
  int tile_m;
  int teams;
  layout::Divisor team;
  layout::Divisor tiles_down;
  layout::Divisor tiles_across;
};

/// Widens a row of A or a column of B, and pads it with zeros.
template <int kDepth, class Element>
MYGEMM_DEVICE void load_line(Run* to, const Source<Element>& source, int entry, std::int64_t mn,
                             int k) {
  const Element* const first = source.data + source.view.offset(entry, mn, 0);
  Vector<Element, kRun> runs[kDepth / kRun] = {};
  if (source.has_vectors) {
#pragma unroll
    for (int i = 0; i < kDepth; i += kRun) {
      if (i < k) runs[i / kRun] = *reinterpret_cast<const Vector<Element, kRun>*>(first + i);
    }
  } else {
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (i < k) runs[i / kRun][i % kRun] = first[i * source.view.k_stride];
    }
  }
#pragma unroll
  for (int i = 0; i < kDepth / kRun; ++i) to[i] = convert_each<float>(runs[i]);
}

/// A thread's columns of D, `spread` apart from `col` on.
template <class Element>
struct Columns {
  const LinearEpilogue<Element>& epilogue;
  int entry;
  std::int64_t col;
  int spread;

  /// For an epilogue that only scales, into a row-major D of Elements.
  MYGEMM_DEVICE void store_directly(Element* first, Sums sums, bool as_vector) const {
#pragma unroll
    for (float& sum : sums.values) sum = epilogue.scale(sum);
    const auto outputs = convert_each<Element>(sums);
    if (as_vector) {
      *reinterpret_cast<Vector<Element, kThreadColumns>*>(first) = outputs;
      return;
    }
#pragma unroll
    for (int j = 0; j < kThreadColumns; ++j) {
      if (col + j * spread < epilogue.n) first[j * spread] = outputs[j];
    }
  }

  MYGEMM_DEVICE void store(std::int64_t row, Sums sums) const {
    if (spread == 1) return epilogue.store(entry, row, col, sums);
#pragma unroll 1
    for (int j = 0; j < kThreadColumns; ++j) {
      epilogue.store(entry, row, col + j * spread, sums[0]);
      sums = {{sums[1], sums[2], sums[3]}};  // Registers cannot be indexed at run time.
    }
  }
};

template <class Element, int kDepth, int kPitch, int kBlocksPerSm>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    outer_kernel(const __grid_constant__ Arguments<Element> arguments) {
  __shared__ Run extent[kSharedFloats / kPitch][kPitch / kRun];  // B's columns, then A's rows.
  arguments.warmup.template start<kThreads>();
  const LinearEpilogue<Element>& epilogue = arguments.epilogue;
  const auto thread = static_cast<int>(threadIdx.x);
  const auto team_size = static_cast<int>(arguments.team.divisor);
  const int tile_n = team_size * kThreadColumns;
  const auto across = arguments.tiles_across.divide(static_cast<int>(blockIdx.x));
  const auto down = arguments.tiles_down.divide(across.quotient);
  const int entry = down.quotient;
  const int first_row = down.remainder * arguments.tile_m;
  const std::int64_t first_col = std::int64_t{across.remainder} * tile_n;
  const int rows = smaller(arguments.tile_m, arguments.a.view.extent - first_row);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

#pragma unroll 1
  for (int i = thread; i < tile_n + rows; i += kThreads) {
    const bool is_b = i < tile_n;
    // Columns past the edge repeat the last one, and are never stored.
    const std::int64_t mn = is_b ? smaller(first_col + i, epilogue.n - 1) : first_row + i - tile_n;
    load_line<kDepth>(extent[i], is_b ? arguments.b : arguments.a, entry, mn, arguments.k);
  }
  __syncthreads();

  // Without vectors, a thread's columns lie a team apart, so that a warp's stores still coalesce.
  const auto [team, member] = arguments.team.divide(thread);
  const int spread = arguments.stores_vectors ? 1 : team_size;
  const int col = arguments.stores_vectors ? member * kThreadColumns : member;
  const Columns<Element> columns{epilogue, entry, first_col + col, spread};
  if (team >= arguments.teams || columns.col >= epilogue.n) return;
  Run b[kThreadColumns][kDepth / kRun];
#pragma unroll
  for (int j = 0; j < kThreadColumns; ++j) {
#pragma unroll
    for (int i = 0; i < kDepth / kRun; ++i) b[j][i] = extent[col + j * spread][i];
  }

  const auto sums_of = [&](int row) {
    Sums sums = {};
#pragma unroll
    for (int i = 0; i < kDepth / kRun; ++i) {
      const Run a = extent[tile_n + row][i];
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
#pragma unroll
        for (int j = 0; j < kThreadColumns; ++j) sums[j] = multiply_add(a[k], b[j][i][k], sums[j]);
      }
    }
    return sums;
  };
  if (epilogue.is_plain() && !epilogue.wide_d() && epilogue.d_strides.col == 1) {
    Element* first = static_cast<Element*>(epilogue.d) +
                     epilogue.d_strides.offset(entry, std::int64_t{first_row} + team, columns.col);
    const std::int64_t step = arguments.teams * epilogue.d_strides.row;
#pragma unroll 2
    for (int row = team; row < rows; row += arguments.teams, first += step) {
      columns.store_directly(first, sums_of(row), arguments.stores_vectors);
    }
  } else {
#pragma unroll 1
    for (int row = team; row < rows; row += arguments.teams) {
      columns.store(first_row + row, sums_of(row));
    }
  }
}

template <class Element, int kVariant>
void launch_variant(const Launch& launch) {
  constexpr Variant variant = kVariants[kVariant];
  const Problem& problem = launch.problem;
  const Division division = divide(variant, problem, launch.queue.device);
  const auto source = [&](const void* data, const layout::Lines& lines) {
    return Source<Element>{
        static_cast<const Element*>(data), OperandView::of(lines),
        lines.major == layout::Major::k && lines.has_vectors(kRun) && problem.k % kRun == 0};
  };
  const Arguments<Element> arguments{source(launch.operands.a, layout::lines_of_a(problem)),
                                     source(launch.operands.b, layout::lines_of_b(problem)),
                                     Warmup::of(launch),
                                     LinearEpilogue<Element>::of(problem, launch.operands),
                                     stores_vectors(problem),
                                     static_cast<int>(problem.k),
                                     division.tile_m,
                                     division.teams(),
                                     layout::Divisor::of(division.team),
                                     layout::Divisor::of(division.tiles_down),
                                     layout::Divisor::of(division.tiles_across)};
  const Grid grid{problem.batch * division.tiles_down * division.tiles_across, kThreads};
  launch_kernel<outer_kernel<Element, variant.depth, shared_pitch(variant), variant.blocks_per_sm>>(
      grid, launch.queue, arguments);
}

}  // namespace

void launch(const Launch& launch) {
  dispatch_dtype(launch.problem.dtype(), [&](auto tag) {
    using Tag = decltype(tag);
    if constexpr (takes(Tag::value)) {
      dispatch_index<std::size(kVariants)>(launch.schedule.variant, [&](auto variant) {
        launch_variant<typename Tag::Type, variant>(launch);
      });
    }
  });
}

}  // namespace mygemm::outer
