// outer's job on Tensor Cores: a K so short that the whole cost is writing D.
//
// A block owns 256 columns of up to 128 rows. A warp owns 32 of those columns, whose fragments of B
// it keeps in registers while it walks down the rows, a strip of 16 at a time. Fragments come
// straight from global memory, by elements and all at once, so strides and alignment do not matter
// and the block seldom waits for memory.
//
// The warps put each strip together in shared memory, and then store whole rows of it, with the
// lanes shifted so that every instruction starts on a sector of D. That writes rows of any
// alignment nearly as fast as aligned ones. The bits are mma's.
#include <cstdint>
#include <cstring>
#include <iterator>

#include "kernels/common/block_tile.cuh"
#include "kernels/common/dispatch.cuh"
#include "kernels/common/element.cuh"
#include "kernels/epilogue/column_store.cuh"
#include "kernels/launch.h"
#include "kernels/sm80/mma/fragment.cuh"
#include "kernels/sm80/mma_outer/spec.h"
#include "layout/divisor.h"
#include "ptx/capability.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/shared_memory.cuh"

namespace mygemm::mma_outer {
namespace {

using layout::Side;
using Fragment = Vector<std::uint32_t, layout::kQuadrants>;
using Strip = float[kStripRows][layout::strip_pitch(kTileN)];

constexpr int kStepDepth = layout::step_depth(2);
constexpr int kFragmentsB = kWarpN / layout::kFragmentExtent;
constexpr int kSectorBytes = 32;
/// A narrow tile's stores stop at a multiple of this.
constexpr int kSkipColumns = 3 * kWarpSize;
static_assert(kThreads == kTileN, "a thread takes a column in the general epilogue");

template <class Element>
struct Arguments {
  Source<Element> a;
  Source<Element> b;
  Warmup warmup;
  LinearEpilogue<Element> epilogue;
  bool stores_plainly;
  int k;
  int tile_m;
  layout::Divisor tiles_down;
  layout::Divisor tiles_across;
};

template <int kSteps>
struct SharedMemory {
  Strip strips[2];                             ///< One is filled while the other is stored.
  Fragment a[kMostStrips][kSteps][kWarpSize];  ///< As each lane will hold them.
};

MYGEMM_DEVICE int warp() { return static_cast<int>(threadIdx.x / kWarpSize); }
MYGEMM_DEVICE int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }

/// Loads all of K for the 16 rows from `first_mn` on, of which `extent` exist. The rest is zeros.
template <Side kSide, int kSteps, class Element>
MYGEMM_DEVICE void load(Fragment (&to)[kSteps], const Source<Element>& source, int entry,
                        std::int64_t first_mn, int extent, int k) {
  const std::int64_t k_stride = source.view.k_stride;
#pragma unroll
  for (int q = 0; q < layout::kQuadrants; ++q) {
    const int mn = layout::fragment_mn(kSide, lane(), q);
    const int own_k = layout::fragment_k(kSide, lane(), q, sizeof(Element));
    const int left = mn < extent ? k - own_k : 0;
    const Element* from = source.data + source.view.offset(entry, first_mn + mn, own_k);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      Vector<Element, 2> pair;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        pair[i] = step * kStepDepth + i < left ? *from : Element{};
        ptx::advance(from, i == 0 ? k_stride : (kStepDepth - 1) * k_stride);
      }
      std::memcpy(&to[step][q], &pair, sizeof(pair));
    }
  }
}

/// Writes the warp's columns of a strip.
template <class Element, int kSteps>
MYGEMM_DEVICE void multiply(Strip& strip, const Fragment (&shared_a)[kSteps][kWarpSize],
                            const Fragment (&b)[kFragmentsB][kSteps]) {
  float sums[2 * kFragmentsB][4] = {};
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const Fragment a = shared_a[step][lane()];
#pragma unroll
    for (int j = 0; j < 2 * kFragmentsB; ++j) {
      mma::multiply<Element>(sums[j], a.values, b[j / 2][step].values + j % 2 * 2);
    }
  }
#pragma unroll
  for (int j = 0; j < 2 * kFragmentsB; ++j) {
#pragma unroll
    for (int s = 0; s < 4; s += 2) {
      const int col = warp() * kWarpN + j * layout::kSumCols + layout::sum_col(lane(), s);
      *reinterpret_cast<Vector<float, 2>*>(&strip[layout::sum_row(lane(), s)][col]) = {
          {sums[j][s], sums[j][s + 1]}};
    }
  }
}

/// A warp scales and rounds the first `cols` of a row of sums.
template <class Element>
MYGEMM_DEVICE void store_plainly(Element* to, const float* sums, int cols,
                                 const LinearEpilogue<Element>& epilogue) {
  const auto skew =
      static_cast<int>(reinterpret_cast<std::uintptr_t>(to) % kSectorBytes / sizeof(Element));
  const int own_col = lane() - skew;
#pragma unroll
  for (int i = 0; i <= kTileN; i += kWarpSize) {
    if (i % kSkipColumns == 0 && i > 0 && i - skew >= cols) break;
    const int col = own_col + i;
    if (static_cast<unsigned>(col) < static_cast<unsigned>(cols)) {
      (to + own_col)[i] = convert<Element>(epilogue.scale(sums[col]));
    }
  }
}

template <class Element, int kDepth>
MYGEMM_DEVICE void compute_tile(const Arguments<Element>& arguments) {
  constexpr int kSteps = kDepth / kStepDepth;
  auto& shared = ptx::shared_storage<SharedMemory<kSteps>>();
  const LinearEpilogue<Element>& epilogue = arguments.epilogue;
  const auto across = arguments.tiles_across.divide(static_cast<int>(blockIdx.x));
  const auto [entry, down] = arguments.tiles_down.divide(across.quotient);
  const std::int64_t first_row = down * arguments.tile_m;
  const std::int64_t first_col = across.remainder * kTileN;
  const auto rows =
      static_cast<int>(smaller<std::int64_t>(arguments.tile_m, epilogue.m - first_row));
  const auto cols = static_cast<int>(smaller<std::int64_t>(kTileN, epilogue.n - first_col));
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  Fragment a[kSteps];
  Fragment b[kFragmentsB][kSteps];
  const int own_row = warp() * kStripRows;
  load<Side::a>(a, arguments.a, entry, first_row + own_row, rows - own_row, arguments.k);
  const auto share_a = [&] {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) shared.a[warp()][step][lane()] = a[step];
    __syncthreads();
  };
  // An element on its way takes a whole register, so a deep variant waits for A before it loads B.
  constexpr bool kLoadsAtOnce = kDepth <= 64;
  if constexpr (!kLoadsAtOnce) share_a();
#pragma unroll
  for (int j = 0; j < kFragmentsB; ++j) {
    const int col = warp() * kWarpN + j * layout::kFragmentExtent;
    load<Side::b>(b[j], arguments.b, entry, first_col + col, cols - col, arguments.k);
  }
  if constexpr (kLoadsAtOnce) share_a();

#pragma unroll 1
  for (int turn = 0; turn * kStripRows < rows; ++turn) {
    Strip& strip = shared.strips[turn % 2];
    if (warp() * kWarpN < cols) multiply<Element>(strip, shared.a[turn], b);
    // This strip is complete, and everyone has finished storing the other, which is filled next.
    __syncthreads();
    const std::int64_t top = first_row + turn * kStripRows;
    const int height = smaller(kStripRows, rows - turn * kStripRows);
    if (arguments.stores_plainly) {
#pragma unroll
      for (int i = 0; i < kStripRows; i += kWarps) {
        const int row = i + warp();
        store_plainly(static_cast<Element*>(epilogue.d) +
                          epilogue.d_strides.offset(entry, top + row, first_col),
                      strip[row], row < height ? cols : 0, epilogue);
      }
    } else if (const auto col = static_cast<int>(threadIdx.x); col < cols) {
      store_column<kStripRows>(epilogue, entry, top, first_col + col,
                               [&](int row) { return strip[row][col]; });
    }
  }
}

template <class Element, int kDepth, int kBlocksPerSm, int kLeastCapability>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    mma_outer_kernel(const __grid_constant__ Arguments<Element> arguments) {
  if constexpr (ptx::kCodeCapability >= kLeastCapability) {
    arguments.warmup.template start<kThreads>();
    compute_tile<Element, kDepth>(arguments);
  } else {
    __trap();  // spec.h refuses such a launch.
  }
}

template <DType kDType, int kVariant>
void launch_variant(const Launch& launch) {
  using Element = ElementOf<kDType>;
  constexpr Variant variant = kVariants[kVariant];
  static_assert(sizeof(SharedMemory<variant.depth / kStepDepth>) == shared_bytes(variant));
  const Problem& problem = launch.problem;
  const Division division = divide(variant, problem, launch.queue.device);
  const auto source = [](const void* data, const layout::Lines& lines) {
    return Source<Element>{static_cast<const Element*>(data), OperandView::of(lines), false};
  };
  const Arguments<Element> arguments{source(launch.operands.a, layout::lines_of_a(problem)),
                                     source(launch.operands.b, layout::lines_of_b(problem)),
                                     Warmup::of(launch),
                                     LinearEpilogue<Element>::of(problem, launch.operands),
                                     stores_plainly(problem),
                                     static_cast<int>(problem.k),
                                     division.tile_m,
                                     layout::Divisor::of(division.tiles_down),
                                     layout::Divisor::of(division.tiles_across)};
  const Grid grid{problem.batch * division.tiles_down * division.tiles_across, kThreads,
                  shared_bytes(variant)};
  launch_kernel<mma_outer_kernel<Element, variant.depth, variant.blocks_per_sm,
                                 mma::least_capability(kDType)>>(grid, launch.queue, arguments);
}

}  // namespace

void launch(const Launch& launch) {
  dispatch_index<std::size(kVariants)>(launch.schedule.variant, [&](auto variant) {
    if (launch.problem.dtype() == DType::f16) {
      launch_variant<DType::f16, variant>(launch);
    } else {
      launch_variant<DType::bf16, variant>(launch);
    }
  });
}

}  // namespace mygemm::mma_outer
