// The third rung: Tensor Cores, through the portable interface.
//
// A block owns a 128 x 128 tile of D, and a pipeline of tiles of A and B in shared memory that are
// copied ahead. A warp owns 64 x 64 outputs, as 4 x 4 fragments of 16 x 16. A thread owns a share
// of each fragment, but the interface does not say which, so sums leave through shared memory.
//
// One instruction now does the work of 64 of tiled's, and the difficulty moves to feeding it. Here
// each tile still starts with a wait for its first fragments.
#include <mma.h>

#include <iterator>
#include <type_traits>

#include "kernels/common/block_tile.cuh"
#include "kernels/common/dispatch.cuh"
#include "kernels/common/element.cuh"
#include "kernels/common/tile_copier.cuh"
#include "kernels/launch.h"
#include "kernels/sm80/wmma/spec.h"
#include "ptx/capability.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/shared_memory.cuh"
#include "ptx/wmma_load.cuh"

namespace mygemm::wmma {

namespace warp = nvcuda::wmma;

constexpr int kSide = 16;  // Of a fragment.
constexpr int kFragments = kWarpSide / kSide;
constexpr int kStripPitch = kWarpSide + 8;

template <DType kDType, int kVariant>
struct Configuration {
  using Element = ElementOf<kDType>;
  static constexpr int kTileM = kVariants[kVariant].tile_m;
  static constexpr int kTileN = kVariants[kVariant].tile_n;
  static constexpr int kTileK = kVariants[kVariant].tile_k;
  static constexpr int kStages = kVariants[kVariant].stages;
  static constexpr int kBytesA = tile_bytes(kVariants[kVariant], kTileM);
  static constexpr int kBytesB = tile_bytes(kVariants[kVariant], kTileN);
  static constexpr int kWidth = kVectorBytes / sizeof(Element);
  static constexpr int kThreads = threads(kVariants[kVariant]);
  static constexpr int kBlocksPerSm = kVariants[kVariant].blocks_per_sm;
  static constexpr bool kHasInstruction = ptx::kCodeCapability >= least_capability(kDType);
};

template <class Config>
union SharedMemory {
  struct {
    unsigned char a[Config::kBytesA];
    unsigned char b[Config::kBytesB];
  } stages[Config::kStages];
  float strips[Config::kThreads / kWarpSize][kSide * kStripPitch];
  static_assert(sizeof(strips) <= sizeof(stages), "spec.h counts the stages alone");
};

struct WarpTile {
  int row;
  int col;
  warp::fragment<warp::accumulator, kSide, kSide, kSide, float> sums[kFragments][kFragments];
};

template <class Element, class Copier, class Fragment>
MYGEMM_DEVICE void load(Fragment& fragment, const unsigned char* stage, int line, int k) {
  constexpr layout::PaddedTile tile = Copier::tile();
  constexpr int kPitch = tile.pitch_bytes() / sizeof(Element);
  const int index = tile.k_major ? line * kPitch + k : k * kPitch + line;
  ptx::wmma_load_shared(fragment, reinterpret_cast<const Element*>(stage) + index, kPitch);
}

template <class Config, bool kAIsKMajor, bool kBIsKMajor>
MYGEMM_DEVICE void main_loop(const TileArguments<typename Config::Element>& arguments,
                             const BlockTile& block, SharedMemory<Config>& shared, WarpTile& tile) {
  using Element = typename Config::Element;
  using CopierA = TileCopier<Config, layout::PaddedTile, Config::kTileM, kAIsKMajor>;
  using CopierB = TileCopier<Config, layout::PaddedTile, Config::kTileN, kBIsKMajor>;
  using OrderA = std::conditional_t<kAIsKMajor, warp::row_major, warp::col_major>;
  using OrderB = std::conditional_t<kBIsKMajor, warp::col_major, warp::row_major>;
  constexpr int kStages = Config::kStages;

  CopierA a_copier(arguments.a, block, block.row);
  CopierB b_copier(arguments.b, block, block.col);
  int k_to_copy = block.k_length;
  const auto copy_next = [&](int stage) {
    a_copier.copy(shared.stages[stage].a, k_to_copy);
    b_copier.copy(shared.stages[stage].b, k_to_copy);
    k_to_copy -= Config::kTileK;
    ptx::cp_async_commit();
  };
  ptx::wait_for_previous_kernel();
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) copy_next(stage);

  int stage = 0;
#pragma unroll 1
  for (int k_left = block.k_length; k_left > 0; k_left -= Config::kTileK) {
    // After the barrier this tile has landed, and everyone is done with the stage of the last one.
    ptx::cp_async_wait<kStages - 2>();
    __syncthreads();
    copy_next(stage == 0 ? kStages - 1 : stage - 1);
#pragma unroll
    for (int k = 0; k < Config::kTileK; k += kSide) {
      warp::fragment<warp::matrix_a, kSide, kSide, kSide, Element, OrderA> a[kFragments];
      warp::fragment<warp::matrix_b, kSide, kSide, kSide, Element, OrderB> b[kFragments];
#pragma unroll
      for (int i = 0; i < kFragments; ++i) {
        load<Element, CopierA>(a[i], shared.stages[stage].a, tile.row + i * kSide, k);
        load<Element, CopierB>(b[i], shared.stages[stage].b, tile.col + i * kSide, k);
      }
#pragma unroll
      for (int i = 0; i < kFragments; ++i) {
#pragma unroll
        for (int j = 0; j < kFragments; ++j) {
          warp::mma_sync(tile.sums[i][j], a[i], b[j], tile.sums[i][j]);
        }
      }
    }
    stage = stage == kStages - 1 ? 0 : stage + 1;
  }
}

/// Sends the sums to D through `strip`, 16 rows at a time.
template <class Element>
MYGEMM_DEVICE void store(const WarpTile& tile, const BlockTile& block,
                         const LinearEpilogue<Element>& epilogue, float* strip) {
  constexpr int kRun = 4;
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int col = lane * kRun % kWarpSide;
#pragma unroll
  for (int i = 0; i < kFragments; ++i) {
#pragma unroll
    for (int j = 0; j < kFragments; ++j) {
      warp::store_matrix_sync(strip + j * kSide, tile.sums[i][j], kStripPitch, warp::mem_row_major);
    }
    __syncwarp();  // Lanes read what others wrote,
#pragma unroll 1
    for (int row = lane * kRun / kWarpSide; row < kSide; row += kWarpSize * kRun / kWarpSide) {
      epilogue.store(
          block.d_entry, block.row + tile.row + i * kSide + row, block.col + tile.col + col,
          *reinterpret_cast<const Vector<float, kRun>*>(strip + row * kStripPitch + col));
    }
    __syncwarp();  // and finish before it is overwritten.
  }
}

/// The defaults spell the kernel out in a profile.
template <class Config, class Element = typename Config::Element, int kTileM = Config::kTileM,
          int kTileN = Config::kTileN>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    wmma_kernel(const __grid_constant__ TileArguments<Element> arguments) {
  if constexpr (Config::kHasInstruction) {
    auto& shared = ptx::shared_storage<SharedMemory<Config>>();
    const BlockTile block = block_tile<Config>(arguments, blockIdx.x);
    constexpr int kWarpCols = Config::kTileN / kWarpSide;
    const int warp_index = static_cast<int>(threadIdx.x / kWarpSize);
    WarpTile tile{warp_index / kWarpCols * kWarpSide, warp_index % kWarpCols * kWarpSide, {}};
#pragma unroll
    for (int i = 0; i < kFragments * kFragments; ++i) {
      warp::fill_fragment(tile.sums[i / kFragments][i % kFragments], 0.0F);
    }
    dispatch_orders(arguments, [&](auto a_is_k_major, auto b_is_k_major) {
      main_loop<Config, a_is_k_major.value, b_is_k_major.value>(arguments, block, shared, tile);
    });
    ptx::let_next_kernel_start();
    __syncthreads();  // The strips overlay the stages, which another warp may still be reading.
    store(tile, block, arguments.epilogue, shared.strips[warp_index]);
  } else {
    __trap();  // spec.h refuses such a launch.
  }
}

template <DType kDType>
void launch_dtype(const Launch& launch) {
  dispatch_index<std::size(kVariants)>(launch.schedule.variant, [&](auto variant) {
    using Config = Configuration<kDType, variant>;
    launch_tiles<Config, wmma_kernel<Config>>(launch, shared_bytes(kVariants[variant]));
  });
}

void launch(const Launch& launch) {
  if (launch.problem.dtype() == DType::f16) {
    launch_dtype<DType::f16>(launch);
  } else {
    launch_dtype<DType::bf16>(launch);
  }
}

}  // namespace mygemm::wmma
