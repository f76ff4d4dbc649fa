// The fourth rung: the Tensor Core's own instruction, and a pipeline that keeps it busy.
//
// A block owns a tile of D, and a ring of stages in shared memory that asynchronous copies fill
// ahead of the multiplies. A warp owns up to 64 x 64 outputs, as a grid of 16 x 8 instructions. A
// thread owns four sums of each instruction, and the same chunks of every stage.
//
// wmma hides which lane holds what. Knowing it, this kernel can swizzle shared memory instead of
// padding it, load any dtype in either order, and fetch the next step's fragments, even across the
// barrier, while this step is multiplied. K is consumed in order into one set of sums.
#pragma once

#include <iterator>

#include "kernels/common/block_tile.cuh"
#include "kernels/common/dispatch.cuh"
#include "kernels/common/element.cuh"
#include "kernels/common/tile_copier.cuh"
#include "kernels/mma/direct_store.cuh"
#include "kernels/mma/fragment.cuh"
#include "kernels/mma/launch.h"
#include "kernels/mma/spec.h"
#include "kernels/mma/warp_tile.cuh"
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
  // For device code alone.
  static constexpr int kStages = stages(kVariants[kVariant], ptx::kCodeCapability);
  static constexpr bool kHasInstruction = ptx::kCodeCapability >= least_capability(kDType);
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

  int writing = kStages - 1;
  const auto take_turn = [&](const auto& before_steps, const auto& after_step) {
    // Every turn commits a group, even an empty one, so the count always means this turn's tile.
    ptx::cp_async_wait<kStages - 2>();
    // Everyone's share of that tile has landed. And since the last step's fragments are in
    // registers already, the stage of the one before is free to be overwritten.
    __syncthreads();
    const int reading = writing == kStages - 1 ? 0 : writing + 1;
    before_steps();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto from = [step](const auto& reader, const unsigned char* tile) {
        return [=](Fragment<Element>& to, int index) { reader.read(to, tile, index, step); };
      };
      // No lane waits here. It stops the compiler from hoisting loads until the registers run out.
      // With 16-bit elements they last, and the loads are better left among the multiplies.
      if constexpr (sizeof(Element) != 2) __syncwarp();
      sums.multiply_and_load(step, from(a_reader, stages[reading].a),
                             from(b_reader, stages[reading].b));
      after_step(step);
    }
    ptx::cp_async_commit();
    writing = reading;
  };

  // Any other instruction delays the Tensor Core's, so the usual case has a loop of its own,
  // without checks. Its copies are spread over all steps, since the fragments' loads would queue
  // behind a burst of them. Plain copies would stall there.
  if (ptx::kCodeCapability >= 80 && a.has_whole_tiles() && b.has_whole_tiles()) {
    const auto copy_part = [&](int step) {
      a.copy_part(stages[writing].a, step, kSteps);
      b.copy_part(stages[writing].b, step, kSteps);
    };
#pragma unroll 1
    for (; k_to_copy >= Config::kTileK; k_to_copy -= Config::kTileK) take_turn([] {}, copy_part);
  }
  // The multiplies trail the copies by all stages but one.
#pragma unroll 1
  while (k_to_copy > -(kStages - 1) * Config::kTileK) {
    take_turn([&] { copy_tile(stages[writing]); }, [](int /*step*/) {});
  }
}

/// The defaults spell the kernel out in a profile.
template <class Config, class Element = typename Config::Element, int kTileM = Config::kTileM,
          int kTileN = Config::kTileN>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    mma_kernel(const __grid_constant__ TileArguments<Element> arguments) {
  if constexpr (Config::kHasInstruction) {
    auto& shared = ptx::shared_storage<SharedMemory<Config>>();
    const BlockTile block = block_tile<Config>(arguments, blockIdx.x);
    WarpTile<Config> sums;
    dispatch_orders(arguments, [&](auto a_is_k_major, auto b_is_k_major) {
      main_loop<Config, a_is_k_major.value, b_is_k_major.value>(arguments, block, shared.stages,
                                                                sums);
    });
    ptx::let_next_kernel_start();
    sums.finish();
    if (can_store_directly<Config>(arguments, block)) {
      sums.store_directly(arguments.epilogue, block);
      return;
    }
    // The strips overlay the stages. No copy is under way, but another warp may still be reading.
    __syncthreads();
    sums.store(arguments, block, shared.strips[sums.warp()]);
  } else {
    __trap();  // spec.h refuses such a launch.
  }
}

template <DType kDType>
void launch_dtype(const Launch& launch) {
  dispatch_index<std::size(kVariants)>(launch.schedule.variant, [&](auto variant) {
    if constexpr (refusal(kVariants[variant], kDType) == nullptr) {
      using Config = Configuration<kDType, variant>;
      launch_tiles<Config, mma_kernel<Config>>(
          launch, shared_bytes(kVariants[variant], launch.queue.device.code_capability));
    }
  });
}

}  // namespace mygemm::mma
