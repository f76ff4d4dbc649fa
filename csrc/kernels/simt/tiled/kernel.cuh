// The second rung: reuse, first in shared memory and then in registers.
//
// A block owns a tile of D, and walks K with a thin tile of A and one of B in shared memory. A warp
// owns a patch of that tile, with its lanes in a 4 x 8 grid. A thread owns up to 8 x 16 outputs in
// registers, and at each step of K adds the outer product of 8 values of A and 16 of B.
//
// Where naive needs two loads from global memory for each multiply-add, that is 6 loads from shared
// memory for 128, so the CUDA cores set the pace. Both levels are double buffered: the next tile
// and the next step's values are on their way while this step is multiplied. Each output is still
// summed in the order of K, so the bits are naive's.
#pragma once

#include <cstdint>
#include <iterator>

#include "kernels/common/block_tile.cuh"
#include "kernels/common/dispatch.cuh"
#include "kernels/common/element.cuh"
#include "kernels/epilogue/column_store.cuh"
#include "kernels/launch.h"
#include "kernels/simt/tiled/loader.cuh"
#include "kernels/simt/tiled/spec.h"
#include "layout/register_tile.h"
#include "ptx/dependent_launch.cuh"
#include "ptx/shared_memory.cuh"

namespace mygemm::tiled {

template <DType kDType, int kVariant>
struct Configuration {
  using Element = ElementOf<kDType>;
  using Sum = Accumulator<Element>;
  static constexpr int kTileM = kVariants[kVariant].tile_m;
  static constexpr int kTileN = kVariants[kVariant].tile_n;
  static constexpr int kTileK = tile_k(kVariants[kVariant], kDType);
  static constexpr int kThreadM = kVariants[kVariant].thread_m;
  static constexpr int kThreadN = kVariants[kVariant].thread_n;
  static constexpr int kWidth = load_width(kDType);
  static constexpr int kStepsAtOnce = steps_at_once(kVariants[kVariant]);
  static constexpr int kThreads = threads(kVariants[kVariant]);
  static constexpr int kBlocksPerSm = blocks_per_sm(kVariants[kVariant], kDType);
  static constexpr int kSharedBytes = shared_bytes(kVariants[kVariant]);
};

template <class Config>
struct Buffer {
  typename Config::Sum a[Config::kTileK * Loader<Config, Config::kTileM>::kPitch];
  typename Config::Sum b[Config::kTileK * Loader<Config, Config::kTileN>::kPitch];
};

/// A thread's outputs, and the values of A and B that two steps of K add to them.
template <class Config>
class RegisterTile {
  using Sum = typename Config::Sum;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kRows = Config::kThreadM;
  static constexpr int kCols = Config::kThreadN;
  using Run = Vector<Sum, kWidth>;
  static constexpr int kStripRows = layout::kLaneRows * kWidth;
  static constexpr int kStripCols = layout::kLaneCols * kWidth;

 public:
  /// Shared memory for one square of kWidth x kWidth outputs from each lane of a warp.
  using Strip = Sum[kStripRows][kStripCols];

  MYGEMM_DEVICE explicit RegisterTile(unsigned thread) {
    constexpr int kWarpM = layout::kLaneRows * kRows;
    constexpr int kWarpN = layout::kLaneCols * kCols;
    constexpr int kWarpRows = Config::kTileM / kWarpM;
    const int warp = static_cast<int>(thread / kWarpSize);
    const int lane = static_cast<int>(thread % kWarpSize);
    row_ = warp % kWarpRows * kWarpM + layout::lane_row(lane) * kWidth;
    col_ = warp / kWarpRows * kWarpN + layout::lane_col(lane) * kWidth;
  }

  MYGEMM_DEVICE void load(const Buffer<Config>& buffer, int k) {
    const Sum* const a = buffer.a + k * Loader<Config, Config::kTileM>::kPitch + row_;
    const Sum* const b = buffer.b + k * Loader<Config, Config::kTileN>::kPitch + col_;
#pragma unroll
    for (int i = 0; i < kRows; i += kWidth) {
      a_[k % 2][i / kWidth] = *reinterpret_cast<const Run*>(a + row_of(i));
    }
#pragma unroll
    for (int j = 0; j < kCols; j += kWidth) {
      b_[k % 2][j / kWidth] = *reinterpret_cast<const Run*>(b + col_of(j));
    }
  }

  MYGEMM_DEVICE void multiply(int k) {
#pragma unroll
    for (int j = 0; j < kCols; ++j) {
#pragma unroll
      for (int step = 0; step < kRows; ++step) {
        // Down and up, so that each multiply-add shares a factor with the one before. The
        // register file cannot deliver three new operands in a cycle.
        const int i = j % 2 == 0 ? step : kRows - 1 - step;
        Sum& sum = sums_[i][j / kWidth][j % kWidth];
        sum =
            multiply_add(a_[k % 2][i / kWidth][i % kWidth], b_[k % 2][j / kWidth][j % kWidth], sum);
      }
    }
  }

  /// Unrolled, the epilogue would be several times the size of the main loop. Registers cannot be
  /// indexed at run time, so the loop always stores the top row and then moves the others up.
  MYGEMM_DEVICE void store(const LinearEpilogue<typename Config::Element>& epilogue,
                           const BlockTile& tile) {
#pragma unroll 1
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kCols; j += kWidth) {
        epilogue.store(tile.d_entry, tile.row + row_ + row_of(i), tile.col + col_ + col_of(j),
                       sums_[0][j / kWidth]);
#pragma unroll
        for (int below = 1; below < kRows; ++below) {
          sums_[below - 1][j / kWidth] = sums_[below][j / kWidth];
        }
      }
    }
  }

  /// The same for rows of D that have no vectors, a strip at a time.
  MYGEMM_DEVICE void store_through(Strip& strip,
                                   const LinearEpilogue<typename Config::Element>& epilogue,
                                   const BlockTile& tile) const {
    constexpr int kAcross = kCols / kWidth;
    static_assert(kStripCols == kWarpSize);
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    const int row = row_ % kStripRows;
    const int col = col_ % kStripCols;
#pragma unroll 1
    for (int square = 0; square < kRows / kWidth * kAcross; ++square) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          if (i / kWidth * kAcross + j != square) continue;
          *reinterpret_cast<Run*>(&strip[row + i % kWidth][col]) = sums_[i][j];
        }
      }
      __syncwarp();  // Lanes read what others wrote,
      store_column<kStripRows>(epilogue, tile.d_entry,
                               tile.row + row_ - row + square / kAcross * kStripRows,
                               tile.col + col_ - col + square % kAcross * kStripCols + lane,
                               [&](int down) { return strip[down][lane]; });
      __syncwarp();  // and finish before it is overwritten.
    }
  }

 private:
  static MYGEMM_DEVICE int row_of(int i) { return layout::owned_mn(i, layout::kLaneRows, kWidth); }
  static MYGEMM_DEVICE int col_of(int j) { return layout::owned_mn(j, layout::kLaneCols, kWidth); }

  int row_;
  int col_;
  Run a_[2][kRows / kWidth];
  Run b_[2][kCols / kWidth];
  Run sums_[kRows][kCols / kWidth] = {};
};

template <class Config>
union SharedMemory {
  Buffer<Config> buffers[2];
  typename RegisterTile<Config>::Strip strips[Config::kThreads / kWarpSize];
};

template <class Config, class Element>
MYGEMM_DEVICE void multiply_tile(const TileArguments<Element>& arguments, unsigned block,
                                 unsigned thread) {
  constexpr int kTileK = Config::kTileK;
  static_assert(sizeof(SharedMemory<Config>) == Config::kSharedBytes);
  auto& shared = ptx::shared_storage<SharedMemory<Config>>();
  auto& buffers = shared.buffers;
  const BlockTile tile = block_tile<Config>(arguments, block);
  Loader<Config, Config::kTileM> a(arguments.a, tile, tile.row, thread);
  Loader<Config, Config::kTileN> b(arguments.b, tile, tile.col, thread);
  RegisterTile<Config> registers(thread);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  int current = 0;
  a.fetch(tile.k_length);
  b.fetch(tile.k_length);
  a.store(buffers[current].a);
  b.store(buffers[current].b);
  __syncthreads();
  registers.load(buffers[current], 0);

#pragma unroll 1
  for (int k_left = tile.k_length; k_left > 0; k_left -= kTileK) {
    a.fetch(k_left - kTileK);
    b.fetch(k_left - kTileK);
#pragma unroll
    for (int k = 0; k < kTileK; ++k) {
      // Only the last tile can end early, and what is left of it is zeros.
      if (k % Config::kStepsAtOnce == 0 && k > 0 && k >= k_left) break;
      if (k == kTileK - 1) {
        current ^= 1;
        a.store(buffers[current].a);
        b.store(buffers[current].b);
        // One barrier does both jobs: the new tile is complete, and since the last step's values
        // are in registers already, the old one is free to be overwritten.
        __syncthreads();
      }
      registers.load(buffers[current], (k + 1) % kTileK);
      registers.multiply(k);
    }
  }
  const auto& epilogue = for_store<Config>(arguments, tile).epilogue;
  if constexpr (kGainsByColumns<Element>) {
    if (arguments.stores_by_columns) {
      __syncthreads();  // The strips overlay the buffers, in which a warp may be reading ahead.
      registers.store_through(shared.strips[thread / kWarpSize], epilogue, tile);
      return;
    }
  }
  registers.store(epilogue, tile);
}

/// The defaults spell the kernel out in a profile.
template <class Config, class Element = typename Config::Element, int kTileM = Config::kTileM,
          int kTileN = Config::kTileN>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    tiled_kernel(const __grid_constant__ TileArguments<Element> arguments) {
  arguments.warmup.template start<Config::kThreads>();
  multiply_tile<Config>(arguments, blockIdx.x, threadIdx.x);
}

template <DType kDType>
void launch_dtype(const Launch& launch) {
  dispatch_index<std::size(kVariants)>(launch.schedule.variant, [&](auto variant) {
    if constexpr (refusal(kVariants[variant], kDType) == nullptr) {
      dispatch_groups<Configuration<kDType, variant>, takes_groups(kVariants[variant], kDType)>(
          launch.problem, [&](auto config) {
            using Config = decltype(config);
            launch_tiles<Config, tiled_kernel<Config>>(launch, Config::kSharedBytes);
          });
    }
  });
}

}  // namespace mygemm::tiled
