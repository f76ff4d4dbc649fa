// mma_direct: Tensor Cores with no pipeline, for small, thin and batched products.
//
// A block owns a tile of at most 32 x 32 outputs. Each of its warps covers the whole tile, and they
// take the steps of K in turn. A thread loads its fragments straight from global memory, and owns
// up to 32 sums. The warps' sums meet in shared memory, and are added in the order of the warps.
//
// A pipeline waits for memory once for every few stages, after a long set-up. Here a short K is on
// its way all at once, from the first instructions on. Nothing is reused within an SM, so it suits
// no product whose M and N are both large.
#pragma once

#include <iterator>
#include <type_traits>

#include "kernels/common/dispatch.cuh"
#include "kernels/common/element.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/common/warmup.cuh"
#include "kernels/epilogue/epilogue.cuh"
#include "kernels/launch.h"
#include "kernels/sm80/mma/fragment.cuh"
#include "kernels/sm80/mma_direct/share.cuh"
#include "kernels/sm80/mma_direct/spec.h"
#include "kernels/sm80/mma_direct/weight_share.cuh"
#include "kernels/sm80/mma_fp32/terms.cuh"
#include "layout/divisor.h"
#include "layout/k_slice.h"
#include "ptx/capability.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/shared_memory.cuh"

namespace mygemm::mma_direct {

using layout::Side;

template <DType kDType, int kVariant>
struct Configuration {
  using Element = ElementOf<kDType>;
  static constexpr int kTileM = kVariants[kVariant].tile_m;
  static constexpr int kTileN = kVariants[kVariant].tile_n;
  static constexpr int kWarps = kVariants[kVariant].warps;
  static constexpr int kWeightBits = kVariants[kVariant].weight_bits;
  static constexpr int kThreads = kWarps * kWarpSize;
  // For device code alone. Turing and Ada hold only 16 and 24 blocks.
  static constexpr int kBlocksPerSm =
      smaller(blocks_per_sm(kVariants[kVariant]), ptx::kCodeCapability == 90 ? 32 : 16);
  static constexpr bool kHasInstruction = ptx::kCodeCapability >= mma::least_capability(kDType);
};

template <class Config, class Element = typename Config::Element>
struct Arguments {
  Warmup warmup;
  Operand<Element> a;
  std::conditional_t<Config::kWeightBits == 0, Operand<Element>, WeightOperand> b;
  /// Blocks are numbered along D's shorter side first, so those that share a part of the larger
  /// operand run together.
  layout::Divisor short_side;
  layout::Divisor long_side;
  layout::Divisor splits;
  layout::KSlices slices;
  bool is_tall;
  bool stores_vectors;
  LinearEpilogue<Element> epilogue;
};

struct BlockTile {
  int d_entry;
  int row;
  int col;
};

/// Every warp's sums, in shared memory.
template <class Config>
struct Partials {
  float sums[Config::kWarps][Config::kTileM * Config::kTileN];

  /// The swizzle keeps apart the banks of two lanes' rows that are written together.
  static MYGEMM_DEVICE int index(int row, int col) {
    const bool is_odd = row / (Config::kTileM / 8) % 2 != 0;
    return (row * Config::kTileN + col) ^ (is_odd ? (Config::kTileN == 32 ? 4 : 16) : 0);
  }

  template <int kRun>
  MYGEMM_DEVICE Vector<float, kRun> total(int row, int col) const {
    using Run = Vector<float, kRun>;
    Run run = reinterpret_cast<const Run&>(sums[0][index(row, col)]);
#pragma unroll
    for (int warp = 1; warp < Config::kWarps; ++warp) {
      run = each([](float x, float y) { return x + y; }, run,
                 reinterpret_cast<const Run&>(sums[warp][index(row, col)]));
    }
    return run;
  }
};

template <class Config>
class WarpTile {
  using Element = typename Config::Element;

 public:
  using ShareOfA =
      std::conditional_t<Config::kWeightBits == 4, Share<Element, Config::kTileM, Side::a, 2>,
                         Share<Element, Config::kTileM, Side::a>>;
  using ShareOfB =
      std::conditional_t<Config::kWeightBits == 0, Share<Element, Config::kTileN, Side::b>,
                         WeightShare<Element, Config::kTileN, Config::kWeightBits>>;

  /// Adds the step that the shares hold.
  MYGEMM_DEVICE void add(const ShareOfA& a, const ShareOfB& b, [[maybe_unused]] int k_left,
                         [[maybe_unused]] int lane) {
    if constexpr (kIs16BitFloat<Element>) {
#pragma unroll
      for (int step = 0; step < kStepK / layout::step_depth(sizeof(Element)); ++step) {
#pragma unroll
        for (int i = 0; i < kFragmentsA * kCols; ++i) {
          const int down = i / kCols;
          const int across = i % kCols;
          const mma::Fragment<Element> of_a = {a.word(down, step, 0), a.word(down, step, 1),
                                               a.word(down, step, 2), a.word(down, step, 3)};
          const std::uint32_t of_b[] = {b.word(across / 2, step, across % 2 * 2),
                                        b.word(across / 2, step, across % 2 * 2 + 1)};
          mma::multiply<Element>(sums_[down][across], of_a, of_b);
        }
      }
    } else {
      add_in_terms(a, b, k_left, lane);
    }
  }

  MYGEMM_DEVICE void write_to(float* partial, int lane) {
#pragma unroll
    for (int i = 0; i < kRows * 2 * kCols; i += 4) {
      const int row = i / (2 * kCols);
      const int col = i % (2 * kCols);
      const int index = Partials<Config>::index(lane / 4 * kRows + row, lane % 4 * 2 * kCols + col);
      reinterpret_cast<Vector<float, 4>&>(partial[index]) = {
          {sum(row, col), sum(row, col + 1), sum(row, col + 2), sum(row, col + 3)}};
    }
  }

 private:
  static constexpr int kRows = ShareOfA::kRows;
  static constexpr int kCols = ShareOfB::kRows;  ///< Instructions side by side.
  static constexpr int kFragmentsA = kRows / 2;

  /// Lane l has the rows that it loads of A, and 2 * kCols columns from 2 * kCols * (l % 4) on.
  MYGEMM_DEVICE float& sum(int row, int col) {
    return sums_[row / 2][col % kCols][row % 2 * 2 + col / kCols];
  }

  /// As mma_fp32 adds a short sum, outliers included.
  MYGEMM_DEVICE void add_in_terms(const ShareOfA& a, const ShareOfB& b, int k_left, int lane) {
    static_assert(kStepK == mma_fp32::kShortSum);
    bool met_outlier = false;
    const auto cut = [&](auto& terms, const auto& share, int fragment) {
      mma_fp32::Values values[1];
#pragma unroll
      for (int i = 0; i < mma_fp32::kValueSteps * layout::kQuadrants; ++i) {
        values[0][i / 4][i % 4] = __uint_as_float(share.word(fragment, i / 4, i % 4));
      }
      met_outlier |= mma_fp32::take_out_outliers<Side::a>(values, layout::kFragmentExtent, lane);
      terms.take(values[0], lane);
    };
    mma_fp32::Cut<split_fp32::Scheme::bf16x6, Side::b> of_b[kCols / 2];
#pragma unroll
    for (int j = 0; j < kCols / 2; ++j) cut(of_b[j], b, j);
#pragma unroll
    for (int i = 0; i < kFragmentsA; ++i) {
      mma_fp32::Cut<split_fp32::Scheme::bf16x6, Side::a> of_a;
      cut(of_a, a, i);
      mma_fp32::add_short_sums(of_a, of_b, 1,
                               [&](int j, int s) -> float& { return sums_[i][j][s]; });
    }
    if (__builtin_expect(!__any_sync(~0U, met_outlier), 1)) return;
#pragma unroll 1
    for (int k = 0; k < smaller(k_left, kStepK); ++k) {
#pragma unroll
      for (int col = 0; col < 2 * kCols; ++col) {
        const float y = b.element((lane % 4 * 2 - lane / 4) * kCols + col, k);
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const float x = a.element(row, k);
          if (split_fp32::is_outlier(x) || split_fp32::is_outlier(y))
            sum(row, col) = multiply_add(x, y, sum(row, col));
        }
      }
    }
  }

  float sums_[kFragmentsA][kCols][4] = {};
};

/// A thread keeps to kRun columns, and finishes them in one row after another.
template <int kRun, class Config, class Element>
MYGEMM_DEVICE void store(const LinearEpilogue<Element>& epilogue, const BlockTile& block,
                         const Partials<Config>& partials) {
  constexpr int kAcross = Config::kTileN / kRun;
  constexpr int kDown = Config::kThreads / kAcross;
  const int first_row = static_cast<int>(threadIdx.x / kAcross);
  const int col = static_cast<int>(threadIdx.x % kAcross) * kRun;
  const int rows = smaller(static_cast<int>(epilogue.m) - block.row, Config::kTileM);
  if (first_row >= rows || col >= static_cast<int>(epilogue.n) - block.col) return;
  const std::int64_t d_row = block.row + first_row;
  const std::int64_t d_col = block.col + col;

  // At most a bias, which takes a fifth of the epilogue's instructions.
  if (epilogue.activation == Activation::none &&
      (epilogue.c == nullptr || epilogue.c_strides.row == 0)) {
    const auto bias = epilogue.template load_c<kRun>(block.d_entry, d_row, d_col);
    return Linear<Element>::Stored::visit(epilogue.d_format, [&](auto type) {
      auto* to = static_cast<decltype(type)*>(epilogue.d) +
                 epilogue.d_strides.offset(block.d_entry, d_row, d_col);
#pragma unroll 4
      for (int row = first_row; row < rows; row += kDown, to += kDown * epilogue.d_strides.row) {
        auto results = each([&](float sum) { return epilogue.scale(sum); },
                            partials.template total<kRun>(row, col));
        if (epilogue.c != nullptr) {
          results = each([&](float x, float c) { return epilogue.add_c(x, c); }, results, bias);
        }
        *reinterpret_cast<Vector<decltype(type), kRun>*>(to) =
            convert_each<decltype(type)>(results);
        if (kDown >= Config::kTileM) break;
      }
    });
  }
#pragma unroll 1
  for (int row = first_row; row < rows; row += kDown) {
    epilogue.store(block.d_entry, block.row + row, d_col, partials.template total<kRun>(row, col));
  }
}

template <class Config, class Element = typename Config::Element>
MYGEMM_DEVICE void compute_tile(const Arguments<Config>& arguments) {
  constexpr int kSteps = WarpTile<Config>::ShareOfB::kSteps;
  constexpr int kTurn = Config::kWarps * kSteps * kStepK;
  const auto warp = static_cast<int>(threadIdx.x / kWarpSize);
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const LinearEpilogue<Element>& epilogue = arguments.epilogue;
  arguments.warmup.template start<Config::kThreads>();
  const auto [line, on_short_side] = arguments.short_side.divide(static_cast<int>(blockIdx.x));
  const auto [d_entry, on_long_side] = arguments.long_side.divide(line);
  const auto [entry, slice] = arguments.splits.divide(d_entry);
  const BlockTile block{d_entry,
                        (arguments.is_tall ? on_long_side : on_short_side) * Config::kTileM,
                        (arguments.is_tall ? on_short_side : on_long_side) * Config::kTileN};
  const int first_k = static_cast<int>(arguments.slices[slice].begin) + warp * kSteps * kStepK;
  const auto end_k = static_cast<int>(arguments.slices[slice].end);
  typename WarpTile<Config>::ShareOfA a(arguments.a, entry, block.row, first_k, lane);
  typename WarpTile<Config>::ShareOfB b(arguments.b, entry, block.col, first_k, lane);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  WarpTile<Config> sums;
#pragma unroll 1
  for (int k_left = end_k - first_k; k_left > 0; k_left -= kTurn) {
    a.load(k_left);
    b.load(k_left);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step > 0) a.load(k_left - step * kStepK);
      a.arrange();
      b.arrange(step);
      sums.add(a, b, k_left, lane);
      a.advance(step + 1 < kSteps ? kStepK : kTurn - step * kStepK);
    }
    b.advance(kTurn);
  }

  auto& partials = ptx::shared_storage<Partials<Config>>();
  sums.write_to(partials.sums[warp], lane);
  __syncthreads();
  arguments.stores_vectors ? store<4>(epilogue, block, partials)
                           : store<1>(epilogue, block, partials);
}

/// The defaults spell the kernel out in a profile.
template <class Config, class Element = typename Config::Element, int kTileM = Config::kTileM,
          int kTileN = Config::kTileN>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    mma_direct_kernel(const __grid_constant__ Arguments<Config> arguments) {
  if constexpr (Config::kHasInstruction) {
    compute_tile<Config>(arguments);
  } else {
    __trap();  // spec.h refuses such a launch.
  }
}

template <class Config>
auto operand_b(const Launch& launch) {
  if constexpr (Config::kWeightBits > 0) {
    return WeightOperand::of(launch);
  } else {
    return Operand<typename Config::Element>::of(
        launch.operands.b, layout::lines_of_b(launch.problem), Config::kTileN);
  }
}

template <class Config, class Element = typename Config::Element>
void launch_variant(const Launch& launch, int shared_bytes) {
  const Problem& problem = launch.problem;
  const std::int64_t rows = ceil_div(problem.m, Config::kTileM);
  const std::int64_t cols = ceil_div(problem.n, Config::kTileN);
  const int splits = launch.schedule.splits;
  const Arguments<Config> arguments{
      Warmup::of(launch),
      Operand<Element>::of(launch.operands.a, layout::lines_of_a(problem), Config::kTileM),
      operand_b<Config>(launch),
      layout::Divisor::of(smaller(rows, cols)),
      layout::Divisor::of(larger(rows, cols)),
      layout::Divisor::of(splits),
      layout::KSlices::of(problem.k, splits),
      rows > cols,
      stores_vectors(problem),
      LinearEpilogue<Element>::of(problem, launch.operands)};
  launch_kernel<mma_direct_kernel<Config>>(
      {problem.batch * splits * rows * cols, Config::kThreads, shared_bytes}, launch.queue,
      arguments);
}

template <DType kDType>
void launch_dtype(const Launch& launch) {
  dispatch_index<std::size(kVariants)>(launch.schedule.variant, [&](auto variant) {
    if constexpr (takes(kVariants[variant], kDType)) {
      using Config = Configuration<kDType, variant>;
      launch_variant<Config>(launch, shared_bytes(kVariants[variant]));
    }
  });
}

}  // namespace mygemm::mma_direct
