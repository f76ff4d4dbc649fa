// repair: computes again, with fused multiply-adds in the order of K, the rows and columns of D
// whose products include an outlier. With none, as is usual, every block leaves at once.
//
// A few such rows are gathered from the ledger's list, so the work grows with their number and not
// with how they are scattered. A block owns 64 listed rows by 64 columns, or 64 rows by 64 listed
// columns, of one slice of K; a thread owns 8 x 4 of those. With many, as under a mask, the Tensor
// Cores have done nothing, and the tiled kernel's code does all of D.
#include <cstdint>
#include <type_traits>

#include "kernels/common/launch_kernel.cuh"
#include "kernels/common/operand_view.h"
#include "kernels/epilogue/epilogue.cuh"
#include "kernels/prepare/split_fp32/launch.h"
#include "kernels/prepare/split_fp32/range.cuh"
#include "kernels/simt/tiled/kernel.cuh"
#include "layout/k_slice.h"
#include "ptx/dependent_launch.cuh"
#include "ptx/fresh.cuh"

namespace mygemm::split_fp32 {
namespace {

constexpr int kSide = 64;
constexpr int kPatch = 4;
constexpr int kPatchesAcross = kSide / kPatch;
constexpr int kPatchesDown = 2;  // Of a thread.
constexpr int kThreads = kPatchesAcross * kPatchesAcross / kPatchesDown;
constexpr int kBlocksPerSm = 2;
constexpr int kNoRow = -1;

template <class Element>
struct Operand {
  const void* data;
  bool is_bfloat16;
  OperandView view;
  Packed packed;

  MYGEMM_DEVICE int outlier_count(int entry) const {
    return static_cast<int>(packed.ledger.outlier_counts[packed.ledger_entry(entry)]);
  }

  /// Row `index` of all rows, or of the listed ones.
  MYGEMM_DEVICE int mn(int entry, int index, bool listed) const {
    if (index >= (listed ? outlier_count(entry) : view.extent)) return kNoRow;
    if (!listed) return index;
    return static_cast<int>(
        packed.ledger.outlier_rows[packed.ledger_entry(entry) * view.extent + index]);
  }
};

template <class Element>
struct Arguments {
  Operand<Element> a;
  Operand<Element> b;
  int batch;
  int k;
  int splits;
  bool mirrors;
  TileArguments<Element> whole;
};

/// One operand's part of a step along K, in shared memory.
template <class Element>
struct Tile {
  static constexpr int kDepth = 128 / sizeof(Element);
  static constexpr int kLoads = kSide * kDepth / kThreads;
  using Patch = Vector<Element, kPatch>;

  Patch values[kDepth][kPatchesAcross + 1];  // The padding spreads a row over the banks.
  int rows[kSide];

  struct Slot {
    int mn;
    int k;
  };

  /// Neighbouring threads read neighbouring memory.
  static MYGEMM_DEVICE Slot slot(const Operand<Element>& operand, int load) {
    const int index = load * kThreads + static_cast<int>(threadIdx.x);
    return operand.view.k_major ? Slot{index / kDepth, index % kDepth}
                                : Slot{index % kSide, index / kSide};
  }

  /// The type is chosen outside the loop, so that all its loads are in flight together.
  template <class Stored = Element>
  MYGEMM_DEVICE void fetch(const Operand<Element>& operand, int entry, int k, int end,
                           Element (&fetched)[kLoads]) const {
    if constexpr (std::is_same_v<Stored, float>) {
      if (operand.is_bfloat16) return fetch<__nv_bfloat16>(operand, entry, k, end, fetched);
    }
    const Stored* const data =
        static_cast<const Stored*>(operand.data) + operand.view.offset(entry, 0, 0);
    Stored loaded[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const Slot at = slot(operand, i);
      loaded[i] = data[operand.view.offset(0, larger(rows[at.mn], 0), smaller(k + at.k, end - 1))];
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      fetched[i] = k + slot(operand, i).k < end ? convert<Element>(loaded[i]) : Element{};
    }
  }

  MYGEMM_DEVICE void fill(const Operand<Element>& operand, const Element (&fetched)[kLoads]) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const Slot at = slot(operand, i);
      values[at.k][at.mn / kPatch][at.mn % kPatch] = fetched[i];
    }
  }
};

/// Multiplies the rows that the tiles list, over the slice that `output_entry` stands for.
template <class Element>
MYGEMM_DEVICE void multiply(const Arguments<Element>& arguments, int output_entry, Tile<Element>& a,
                            Tile<Element>& b) {
  constexpr int kDepth = Tile<Element>::kDepth;
  const int entry = output_entry / arguments.splits;
  const layout::KSlice slice =
      layout::k_slice(arguments.k, arguments.splits, output_entry % arguments.splits);
  const auto begin = static_cast<int>(slice.begin);
  const auto end = static_cast<int>(slice.end);
  const int down = static_cast<int>(threadIdx.x) / kPatchesAcross * kPatchesDown;
  const int across = static_cast<int>(threadIdx.x) % kPatchesAcross;

  constexpr int kRows = kPatchesDown * kPatch;
  Element sums[kRows][kPatch] = {};
  Element next_a[Tile<Element>::kLoads];
  Element next_b[Tile<Element>::kLoads];
  a.fetch(arguments.a, entry, begin, end, next_a);
  b.fetch(arguments.b, entry, begin, end, next_b);
  for (int k = begin; k < end; k += kDepth) {
    a.fill(arguments.a, next_a);
    b.fill(arguments.b, next_b);
    __syncthreads();
    a.fetch(arguments.a, entry, k + kDepth, end, next_a);
    b.fetch(arguments.b, entry, k + kDepth, end, next_b);
    // With few listed rows, most warps have nothing to multiply.
    if (a.rows[down * kPatch] != kNoRow && b.rows[across * kPatch] != kNoRow) {
#pragma unroll 4
      for (int i = 0; i < kDepth; ++i) {
        const auto from_a = reinterpret_cast<const Vector<Element, kRows>&>(a.values[i][down]);
        const auto from_b = b.values[i][across];
#pragma unroll
        for (int j = 0; j < kRows * kPatch; ++j) {
          Element& sum = sums[j / kPatch][j % kPatch];
          sum = multiply_add(from_a[j / kPatch], from_b[j % kPatch], sum);
        }
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int j = 0; j < kRows * kPatch; ++j) {
    const int row = a.rows[down * kPatch + j / kPatch];
    const int col = b.rows[across * kPatch + j % kPatch];
    if (row == kNoRow || col == kNoRow || (arguments.mirrors && row < col)) continue;
    // Where a listed row meets a listed column, two blocks store the same value.
    const Vector<Element, 1> sum{{sums[j / kPatch][j % kPatch]}};
    const LinearEpilogue<Element>& epilogue = arguments.whole.epilogue;
    const Vector<Element, 1> c = epilogue.template load_c<1>(output_entry, row, col);
    epilogue.store(output_entry, row, col, sum, c);
    if (!kIsComplex<Element> && arguments.mirrors) epilogue.store(output_entry, col, row, sum, c);
  }
}

/// With `all_rows`, every row counts as listed and no column does.
template <class Element>
MYGEMM_DEVICE void gather(const Arguments<Element>& arguments, bool all_rows) {
  __shared__ Tile<Element> a;
  __shared__ Tile<Element> b;
  // Every tile that there could be is visited, listed rows first; those past a list's end are
  // skipped.
  const int m = arguments.a.view.extent;
  const int n = arguments.b.view.extent;
  const std::int64_t tiles = std::int64_t{ceil_div(m, kSide)} * ceil_div(n, kSide);
  const std::int64_t jobs = 2 * tiles * arguments.batch * arguments.splits;
#pragma unroll 1
  for (std::int64_t job = blockIdx.x; job < jobs; job += gridDim.x) {
    const auto output_entry = static_cast<int>(job / tiles / 2);
    const int entry = output_entry / arguments.splits;
    const bool of_rows = job / tiles % 2 == 0;
    const int strips = ceil_div(of_rows ? n : m, kSide);
    const int first_listed = static_cast<int>(job % tiles / strips) * kSide;
    const int first_other = static_cast<int>(job % tiles % strips) * kSide;
    const int listed = (of_rows ? arguments.a : arguments.b).outlier_count(entry);
    if (all_rows ? !of_rows : first_listed >= listed) continue;

    __syncthreads();  // The last job's stores have read its rows.
    if (const auto i = static_cast<int>(threadIdx.x); i < kSide) {
      a.rows[i] =
          arguments.a.mn(entry, (of_rows ? first_listed : first_other) + i, of_rows && !all_rows);
      b.rows[i] = arguments.b.mn(entry, (of_rows ? first_other : first_listed) + i, !of_rows);
    }
    __syncthreads();
    multiply(arguments, output_entry, a, b);
  }
}

template <class Tiled, class Element = typename Tiled::Element>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    repair_kernel(const __grid_constant__ Arguments<Element> arguments) {
  const Packed& a = arguments.a.packed;
  const Packed& b = arguments.b.packed;
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  if ((*a.ledger.outlier_total | *b.ledger.outlier_total) == 0) return;

  const bool is_all = a.has_too_many() || b.has_too_many();
  // tiled neither mirrors nor reads mixed operands, and on complex ones it is no faster.
  if constexpr (!kIsComplex<Element>) {
    static_assert(Tiled::kThreads == kThreads);
    if (is_all && !arguments.mirrors && !arguments.a.is_bfloat16 && !arguments.b.is_bfloat16) {
      const unsigned tiles = arguments.whole.order.count() * arguments.batch * arguments.splits;
#pragma unroll 1
      for (unsigned tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        // The main loop needs every register, so nothing may be kept from one tile to the next.
        tiled::multiply_tile<Tiled>(arguments.whole, tile, ptx::fresh_thread_index());
        __syncthreads();  // Shared memory is free for the next.
      }
      return;
    }
  }
  gather(arguments, is_all);
}

template <DType kDType, int kTiledVariant>
void launch_repair(const Launch& launch, const PackedPair& packed, bool mirrors) {
  using Tiled = tiled::Configuration<kDType, kTiledVariant>;
  const Problem& problem = launch.problem;
  const Arguments<ElementOf<kDType>> arguments{
      {launch.operands.a, problem.a.dtype == DType::bf16,
       OperandView::of(layout::lines_of_a(problem)), packed.a},
      {launch.operands.b, problem.b.dtype == DType::bf16,
       OperandView::of(layout::lines_of_b(problem)), packed.b},
      static_cast<int>(problem.batch),
      static_cast<int>(problem.k),
      launch.schedule.splits,
      mirrors,
      tile_arguments<Tiled>(launch)};
  const Grid grid{kBlocksPerSm * launch.queue.device.sm_count, kThreads,
                  kDType == DType::f32 ? Tiled::kSharedBytes : 0};
  launch_kernel<repair_kernel<Tiled>>(grid, launch.queue, arguments);
}

}  // namespace

void repair(const Launch& launch, const PackedPair& packed, bool mirrors) {
  constexpr int kSmall = 2;
  constexpr int kLarge = 5;
  const Problem& problem = launch.problem;
  if (is_complex(problem.dtype())) return launch_repair<DType::c64, 0>(launch, packed, mirrors);
  const std::int64_t large_tiles = problem.batch * launch.schedule.splits *
                                   ceil_div(problem.m, tiled::kVariants[kLarge].tile_m) *
                                   ceil_div(problem.n, tiled::kVariants[kLarge].tile_n);
  large_tiles > launch.queue.device.sm_count
      ? launch_repair<DType::f32, kLarge>(launch, packed, mirrors)
      : launch_repair<DType::f32, kSmall>(launch, packed, mirrors);
}

}  // namespace mygemm::split_fp32
