// The fourth rung: the Tensor Core's own instruction, and a pipeline that keeps it busy.
//
// A block owns a tile of D, and a pipeline of stages in shared memory that asynchronous copies fill
// ahead of the multiplies. A warp owns up to 64 x 64 outputs, as a grid of 16 x 8 instructions. A
// thread owns four sums of each instruction, and the same chunks of every stage.
//
// wmma hides which lane holds what. Knowing it, this kernel can swizzle shared memory instead of
// padding it, load any dtype in either order, and fetch the next step's fragments, even across the
// barrier, while this step is multiplied. K is consumed in order into one set of sums.
#pragma once

#include <iterator>
#include <type_traits>

#include "kernels/common/block_tile.cuh"
#include "kernels/common/dispatch.cuh"
#include "kernels/common/element.cuh"
#include "kernels/common/tile_copier.cuh"
#include "kernels/launch.h"
#include "kernels/sm80/mma/direct_store.cuh"
#include "kernels/sm80/mma/fragment.cuh"
#include "kernels/sm80/mma/spec.h"
#include "kernels/sm80/mma/warp_tile.cuh"
#include "ptx/capability.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/shared_memory.cuh"

namespace mygemm::mma {

template <DType kDType, int kVariant>
struct Configuration {
  using Element = ElementOf<kDType>;
  static constexpr int kTileM = kVariants[kVariant].tile_m;
  static constexpr int kTileN = kVariants[kVariant].tile_n;
  static constexpr int kTileK = tile_k(kVariants[kVariant], kDType);
  static constexpr int kWarpM = kVariants[kVariant].warp_m;
  static constexpr int kWarpN = kVariants[kVariant].warp_n;
  static constexpr int kWidth = kVectorBytes / sizeof(Element);
  static constexpr int kThreads = threads(kVariants[kVariant]);
  static constexpr int kBlocksPerSm = kVariants[kVariant].blocks_per_sm;
  static constexpr bool kIsLargest = is_largest(kVariants[kVariant]);
  /// A tile for short products, whose start matters more than a register or two.
  static constexpr bool kIsSmall = kTileM * kTileN <= 64 * 64;
  // For device code alone.
  static constexpr int kStages = stages(kVariants[kVariant], ptx::kCodeCapability);
  static constexpr bool kHasInstruction = ptx::kCodeCapability >= least_capability(kDType);
};

/// A group's place takes registers that a warp of 64 x 64 outputs cannot spare. So the same tile
/// has twice the warps, each half as wide, and half the blocks share an SM.
template <class Config>
struct WithHalfWarps : Config {
  static constexpr int kWarpN = Config::kWarpN / 2;
  static constexpr int kThreads = Config::kThreads * 2;
  static constexpr int kBlocksPerSm = Config::kBlocksPerSm / 2;
};

template <class Config>
union SharedMemory {
  Stage<Config> stages[Config::kStages];
  typename WarpTile<Config>::Strip strips[Config::kThreads / kWarpSize];
  static_assert(sizeof(strips) <= sizeof(stages), "spec.h counts the stages alone");
};

template <class Config, bool kAIsKMajor, bool kBIsKMajor>
MYGEMM_DEVICE void main_loop(const TileArguments<typename Config::Element>& arguments,
                             const BlockTile& block, Stage<Config>* stages,
                             WarpTile<Config>& sums) {
  using Element = typename Config::Element;
  using CopierA = TileCopier<Config, layout::SwizzledTile, Config::kTileM, kAIsKMajor>;
  using CopierB = TileCopier<Config, layout::SwizzledTile, Config::kTileN, kBIsKMajor>;
  constexpr int kStages = Config::kStages;
  constexpr int kSteps = Config::kTileK / layout::step_depth(sizeof(Element));
  static_assert(kSteps % 2 == 0, "each tile must start with the same set of fragments");

  CopierA a(arguments.a, block, block.row);
  CopierB b(arguments.b, block, block.col);
  const FragmentReader<Element, CopierA, layout::Side::a> a_reader(sums.row(), sums.lane());
  const FragmentReader<Element, CopierB, layout::Side::b> b_reader(sums.col(), sums.lane());
  ptx::wait_for_previous_kernel();
  if constexpr (Config::kIsSmall) ptx::let_next_kernel_start();

  int k_to_copy = block.k_length;
  const auto copy_tile = [&](Stage<Config>& stage) {
    a.copy(stage.a, k_to_copy);
    b.copy(stage.b, k_to_copy);
    k_to_copy -= Config::kTileK;
  };
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) {
    copy_tile(stages[stage]);
    ptx::cp_async_commit();
  }
  ptx::cp_async_wait<kStages - 2>();
  __syncthreads();

  int reading = 0;
  int writing = kStages - 1;
  const auto next_stage = [](int stage) { return stage == kStages - 1 ? 0 : stage + 1; };
  const auto from = [](const auto& reader, const unsigned char* stage, int step) {
    return [=](Fragment<Element>& to, int index) { reader.read(to, stage, index, step); };
  };
  sums.load(from(a_reader, stages[reading].a, 0), from(b_reader, stages[reading].b, 0));

  // Fragment loads queue behind a burst of copies, so the more steps share the copies, the better.
  // But those of the last step, past the barrier, have under a turn to land. Only the largest
  // tile's turns are long enough for that.
  constexpr bool kCopiesLate = Config::kIsLargest && kStages >= 3;
  // No lane waits at a __syncwarp below. They stop the compiler from hoisting loads until the
  // registers run out. Where those last, the loads are better left among the multiplies.
  constexpr bool kIsAmpere = ptx::kCodeCapability / 10 == 8;
  const auto multiply_tile = [&](const auto& after_step) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step == kSteps - 1) {
        // Every turn commits a group, even an empty one, so the count always means the next tile.
        if constexpr (!kCopiesLate) ptx::cp_async_commit();
        ptx::cp_async_wait<kStages - (kCopiesLate ? 3 : 2)>();
        // Everyone's share of the next tile has landed. And since the last step's fragments are
        // in registers already, this tile's stage is free for the next turn's copies.
        __syncthreads();
        reading = next_stage(reading);
      }
      if constexpr (sizeof(Element) != 2 || (kIsAmpere && !Config::kIsLargest)) __syncwarp();
      const int next = (step + 1) % kSteps;
      sums.multiply_and_load(step, from(a_reader, stages[reading].a, next),
                             from(b_reader, stages[reading].b, next));
      if constexpr (sizeof(Element) == 4 && kIsAmpere) __syncwarp();
      after_step(step);
    }
    if constexpr (kCopiesLate) ptx::cp_async_commit();
    writing = next_stage(writing);
  };

  // Any other instruction delays the Tensor Core's, so the usual case has a loop of its own,
  // without checks and with its copies between the multiplies. Plain copies would stall there.
  if (ptx::kCodeCapability >= 80 && a.has_whole_tiles() && b.has_whole_tiles()) {
    constexpr int kParts = kCopiesLate ? kSteps : kSteps - 1;
#pragma unroll 1
    for (; k_to_copy >= Config::kTileK; k_to_copy -= Config::kTileK) {
      multiply_tile([&](int step) {
        a.copy_part(stages[writing].a, step, kParts);
        b.copy_part(stages[writing].b, step, kParts);
      });
    }
  }
  // The multiplies trail the copies by all stages but one.
#pragma unroll 1
  while (k_to_copy > -(kStages - 1) * Config::kTileK) {
    copy_tile(stages[writing]);
    multiply_tile([](int /*step*/) {});
  }
}

/// Other values of a kernel's kOrders are 2 if A is K-major, plus 1 if B is.
inline constexpr int kEveryOrder = -1;

/// The defaults spell the kernel out in a profile.
template <class Config, int kOrders, class Element = typename Config::Element,
          int kTileM = Config::kTileM, int kTileN = Config::kTileN>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    mma_kernel(const __grid_constant__ TileArguments<Element> arguments) {
  if constexpr (Config::kHasInstruction) {
    auto& shared = ptx::shared_storage<SharedMemory<Config>>();
    if constexpr (Config::kIsSmall) arguments.warmup.template start<Config::kThreads>();
    const BlockTile block = block_tile<Config>(arguments, blockIdx.x);
    WarpTile<Config> sums;
    if constexpr (kOrders == kEveryOrder) {
      dispatch_orders(arguments, [&](auto a_is_k_major, auto b_is_k_major) {
        main_loop<Config, a_is_k_major.value, b_is_k_major.value>(arguments, block, shared.stages,
                                                                  sums);
      });
    } else {
      main_loop<Config, (kOrders & 2) != 0, (kOrders & 1) != 0>(arguments, block, shared.stages,
                                                                sums);
    }
    if constexpr (!Config::kIsSmall) ptx::let_next_kernel_start();
    const auto& own = for_store<Config>(arguments, block);
    if (can_store_directly<Config>(own, block)) {
      sums.store_directly(own.epilogue, block);
      return;
    }
    // The strips overlay the stages. No copy is under way, but a warp may still be reading ahead.
    __syncthreads();
    sums.store(own, block, shared.strips[sums.warp()]);
  } else {
    __trap();  // spec.h refuses such a launch.
  }
}

template <class Config>
void launch_variant(const Launch& launch, int shared_bytes) {
  if constexpr (Config::kIsLargest) {
    // Of several main loops in one kernel, ptxas schedules only the first well. The others lose 5%.
    const int orders = (layout::lines_of_a(launch.problem).major == layout::Major::k ? 2 : 0) +
                       (layout::lines_of_b(launch.problem).major == layout::Major::k ? 1 : 0);
    dispatch_index<4>(orders, [&](auto index) {
      launch_tiles<Config, mma_kernel<Config, decltype(index)::value>>(launch, shared_bytes);
    });
  } else {
    launch_tiles<Config, mma_kernel<Config, kEveryOrder>>(launch, shared_bytes);
  }
}

template <DType kDType>
void launch_dtype(const Launch& launch) {
  dispatch_index<std::size(kVariants)>(launch.schedule.variant, [&](auto variant) {
    if constexpr (refusal(kVariants[variant], kDType) == nullptr) {
      const int bytes = shared_bytes(kVariants[variant], launch.queue.device.code_capability);
      using Config = Configuration<kDType, variant>;
      using Grouped = std::conditional_t<Config::kWarpN == 64, WithHalfWarps<Config>, Config>;
      dispatch_groups<Config, takes_groups(kVariants[variant], kDType), Grouped>(
          launch.problem, [&](auto config) { launch_variant<decltype(config)>(launch, bytes); });
    }
  });
}

}  // namespace mygemm::mma
