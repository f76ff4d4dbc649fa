// float32 and complex64 on the Tensor Cores of any GPU from Ampere on, in one launch.
//
// A block owns a tile of D, and a pipeline of stages that hold the operands as they are. A warp
// owns up to 64 x 32 outputs for 32 of each stage's K; in a narrow tile, teams of warps share out
// the depth instead of the outputs. A thread cuts its own fragments into terms, between its loads
// and its multiplies.
//
// Cutting takes about four instructions for each multiply, where wgmma's terms are cut once, ahead
// of the product. But no term goes through memory, so this wins when an operand is used only a few
// times. A term with an infinite or huge factor is left out of the terms, and added on CUDA
// cores.
#pragma once

#include <iterator>

#include "kernels/common/block_tile.cuh"
#include "kernels/common/dispatch.cuh"
#include "kernels/common/element.cuh"
#include "kernels/common/tile_copier.cuh"
#include "kernels/launch.h"
#include "kernels/sm80/mma_fp32/output.cuh"
#include "kernels/sm80/mma_fp32/spec.h"
#include "kernels/sm80/mma_fp32/warp_tile.cuh"
#include "ptx/capability.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/fresh.cuh"
#include "ptx/shared_memory.cuh"

namespace mygemm::mma_fp32 {

template <DType kDType, int kVariant>
struct Configuration {
  using Element = ElementOf<kDType>;
  static constexpr Scheme kScheme = kVariants[kVariant].scheme;
  static constexpr int kTileM = kVariants[kVariant].tile_m;
  static constexpr int kTileN = kVariants[kVariant].tile_n;
  static constexpr int kTileK = tile_k(kVariants[kVariant]);
  static constexpr int kWarpM = kVariants[kVariant].warp_m;
  static constexpr int kWarpN = kVariants[kVariant].warp_n;
  static constexpr int kTeams = kVariants[kVariant].teams;
  static constexpr int kStages = kVariants[kVariant].stages;
  static constexpr int kWidth = kVectorBytes / sizeof(Element);
  static constexpr int kThreads = threads(kVariants[kVariant]);
  static constexpr int kBlocksPerSm = kVariants[kVariant].blocks_per_sm;
};

template <class Config>
union SharedMemory {
  mma::Stage<Config> stages[Config::kStages];
  Shares<Config> shares;
  static_assert(sizeof(shares) <= sizeof(stages), "spec.h counts the stages alone");
};

template <class Config, bool kAIsKMajor, bool kBIsKMajor>
MYGEMM_DEVICE void main_loop(const TileArguments<typename Config::Element>& arguments,
                             const BlockTile& block, mma::Stage<Config>* stages,
                             WarpTile<Config>& sums) {
  using CopierA = TileCopier<Config, layout::SwizzledTile, Config::kTileM, kAIsKMajor>;
  using CopierB = TileCopier<Config, layout::SwizzledTile, Config::kTileN, kBIsKMajor>;
  constexpr int kStages = Config::kStages;
  // The multiplies trail the copies by all stages but one.
  constexpr int kLead = (kStages - 1) * Config::kTileK;

  CopierA a(arguments.a, block, block.row);
  CopierB b(arguments.b, block, block.col);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  int writing = 0;
#pragma unroll 1
  for (int k_to_copy = block.k_length; k_to_copy > -kLead; k_to_copy -= Config::kTileK) {
    // Every turn commits a group, even an empty one, so the count always means this turn's tile.
    ptx::cp_async_wait<kStages - 2>();
    // Everyone's share of that tile has landed, and everyone has finished with the one before.
    __syncthreads();
    a.copy(stages[writing].a, k_to_copy);
    b.copy(stages[writing].b, k_to_copy);
    ptx::cp_async_commit();
    writing = writing == kStages - 1 ? 0 : writing + 1;

    const mma::Stage<Config>& oldest = stages[writing];
    if (block.k_length - k_to_copy < kLead) continue;
    sums.template add<CopierA, CopierB>(oldest, arguments.a.view.extent - block.row,
                                        arguments.b.view.extent - block.col);
  }
}

/// The defaults spell the kernel out in a profile.
template <class Config, class Element = typename Config::Element, int kTileM = Config::kTileM,
          int kTileN = Config::kTileN>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    mma_fp32_kernel(const __grid_constant__ TileArguments<Element> arguments) {
  if constexpr (ptx::kCodeCapability >= kLeastCapability) {
    arguments.warmup.template start<Config::kThreads>();
    // Worked out for each use, which spares the main loop its registers.
    const auto block = [&] { return block_tile<Config>(arguments, ptx::fresh_block_index()); };
    auto& shared = ptx::shared_storage<SharedMemory<Config>>();
    const BlockTile work = block();
    WarpTile<Config> sums;
    dispatch_orders(arguments, [&](auto a_is_k_major, auto b_is_k_major) {
      main_loop<Config, a_is_k_major.value, b_is_k_major.value>(arguments, work, shared.stages,
                                                                sums);
    });
    __syncthreads();  // The shares overlay the stages. No copy is under way.
    sums.write_to(shared.shares[sums.team()]);
    __syncthreads();
    const BlockTile done = block();
    Output<Config>::store(for_store<Config>(arguments, done), done, shared.shares);
  } else {
    __trap();  // spec.h refuses such a launch.
  }
}

template <DType kDType>
void launch_dtype(const Launch& launch) {
  dispatch_index<std::size(kVariants)>(launch.schedule.variant, [&](auto variant) {
    if constexpr (kVariants[variant].dtype == kDType) {
      const int bytes = shared_bytes(kVariants[variant]);
      dispatch_groups<Configuration<kDType, variant>, takes_groups(kVariants[variant], kDType)>(
          launch.problem, [&](auto config) {
            launch_tiles<decltype(config), mma_fp32_kernel<decltype(config)>>(launch, bytes);
          });
    }
  });
}

}  // namespace mygemm::mma_fp32
