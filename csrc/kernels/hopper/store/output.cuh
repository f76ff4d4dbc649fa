// The part of D that one consumer warp holds, and what the epilogue reads for it.
//
// Of each instruction's 64 rows a warp has 16. Of each eight columns j, lane l has the pair that
// starts at column 2 * (l % 4): in sums[4j] and sums[4j + 1] for row l / 4, and in sums[4j + 2] and
// sums[4j + 3] for the row eight below. Those two rows are its halves.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <type_traits>

#include "kernels/common/groups.cuh"
#include "kernels/epilogue/epilogue.cuh"
#include "kernels/epilogue/fused.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/setup.h"
#include "layout/fed_tile.h"
#include "ptx/dependent_launch.cuh"
#include "ptx/prefetch.cuh"

namespace mygemm::hopper {

/// Joins the values of the four lanes that share a row.
template <class Value, class Combine>
MYGEMM_DEVICE Vector<Value, 2> across_quad(Vector<Value, 2> values, Combine combine) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    values[i % 2] = combine(values[i % 2], __shfl_xor_sync(kAllLanes, values[i % 2], 1 + i / 2));
  return values;
}

template <class TileType, class FunctorType>
struct WarpOutput {
  using Tile = TileType;
  using Functor = FunctorType;
  using Result = typename Functor::Result;
  using Stored = typename Functor::Stored;
  static constexpr int kPatchesAcross = ceil_div(Tile::kOutputCols, kPatchCols);
  /// A thread's share of a patch.
  static constexpr int kPatchCount = smaller(Tile::kOutputCols, kPatchCols) / 2;

  const CUtensorMap* maps_d;
  const Setup& setup;
  const Epilogue<Functor>& epilogue;
  typename Tile::Shared& shared;
  Job job;
  int warp;
  int lane;

  /// A grouped, fused or quantised product has at most a bias, which spares it the code for the
  /// rest.
  MYGEMM_DEVICE Addend addend() const {
    if (Tile::kReadsFactors || Tile::kTrims || Tile::kQuantizes) return Addend::none;
    constexpr bool kAtMostBias = Tile::kIsGrouped || Tile::kIsFused || Tile::kDecodes;
    if (!kAtMostBias || setup.addend == Addend::none) return setup.addend;
    return Tile::kDecodes ? Addend::by_row : Addend::by_column;
  }

  /// Only the last patch can be narrower than kPatchCols.
  static MYGEMM_DEVICE constexpr int width(int patch) {
    return smaller(Tile::kOutputCols - patch * kPatchCols, kPatchCols);
  }

  /// In D, the first row of the warpgroup's row block, and of the warp's part of it.
  MYGEMM_DEVICE int block_row(int block) const {
    return job.row + Tile::first_row(warp) + block * kInstructionRows;
  }
  MYGEMM_DEVICE int warp_row(int block) const { return block_row(block) + warp % 4 * kWarpRows; }

  /// The lane's row among those of the warp that is `strip` warps down.
  MYGEMM_DEVICE int row_in(int strip, int half) const {
    if (Tile::kFeedsA && setup.a.major == layout::Major::mn)
      return layout::FedTile::row(strip, lane) + half;
    return strip * kWarpRows + lane / 4 + 8 * half;
  }
  MYGEMM_DEVICE int row(int block, int half) const {
    return block_row(block) + row_in(warp % 4, half);
  }

  /// How many rows from `first` on, and how many of the tile's columns, are to be stored. May be
  /// negative.
  MYGEMM_DEVICE int rows_from(int first) const {
    return (Tile::kIsGrouped && !Tile::kCutsN ? job.row_end : static_cast<int>(epilogue.m)) - first;
  }
  MYGEMM_DEVICE int cols() const {
    return smaller((Tile::kCutsN ? job.row_end : static_cast<int>(epilogue.n)) - job.col,
                   Tile::kOutputCols);
  }

  /// For what is read, a place past an edge repeats the last one. Its results are never stored.
  MYGEMM_DEVICE int clamped_row(int block, int half) const {
    return smaller(row(block, half), static_cast<int>(epilogue.m) - 1);
  }
  MYGEMM_DEVICE int clamped_col(int col) const {
    return smaller(job.col + col, static_cast<int>(epilogue.n) - 1);
  }

  /// Asks for all of a whole C at once. The store would wait for it a patch at a time.
  MYGEMM_DEVICE void prefetch_c() const {
    if (addend() < Addend::in_pairs || epilogue.c_strides.col != 1) return;
    ptx::wait_for_previous_kernel();
    const int element_bytes =
        Stored::visit(epilogue.c_format, [](auto type) { return int{sizeof(type)}; });
    constexpr int kLineBytes = 128;
#pragma unroll 1
    for (int i = 0; i < Tile::kRowBlocks; ++i) {
      if (lane % kWarpRows >= rows_from(warp_row(i))) return;
      const char* first =
          static_cast<const char*>(epilogue.c) +
          epilogue.c_strides.offset(job.entry, warp_row(i) + lane % kWarpRows, job.col) *
              element_bytes;
#pragma unroll 1
      for (int byte = lane / kWarpRows * kLineBytes; byte < cols() * element_bytes;
           byte += 2 * kLineBytes) {
        ptx::prefetch_to_l1(first + byte);
      }
    }
  }
};

/// A bias, the scales and the rows' values. A warp's part of them is so small that it is loaded
/// before the main loop, which hides the wait. A lane keeps those of its own rows, and of columns
/// 2l and 2l + 1 of each patch, which it passes to their owners.
template <class Output>
class Inputs {
 public:
  MYGEMM_DEVICE explicit Inputs(const Output& output) {
    const auto& e = output.epilogue;
    const Addend addend = output.addend();
    if (!output.setup.prefetches_c_late) output.prefetch_c();
    if constexpr (Output::Functor::kReadsScales && !Tile::kHasBlockScales) {
      if (Tile::kIsGrouped && output.job.entry == kNoGroup) return;
      ptx::wait_for_previous_kernel();
      const std::int64_t group = Tile::kIsGrouped ? output.job.entry : 0;
      for_each_place(row_values_, [&](int i, int half) {
        return e.row_scales[group * output.setup.scale_stride_a + output.clamped_row(i, half)];
      });
      for_each_place(col_scales_, [&](int j, int second) {
        return e.col_scales[group * output.setup.scale_stride_b + col_of(output, j, second)];
      });
    }
    if constexpr (Tile::kHasTargets || (Tile::kReadsFactors && Tile::kIsGrouped)) {
      ptx::wait_for_previous_kernel();
      for_each_place(row_values_,
                     [&](int i, int half) { return e.row_values[output.clamped_row(i, half)]; });
    }
    if constexpr (Tile::kHasTargets) {
      for_each_place(targets_, [&](int i, int half) {
        return static_cast<int>(e.targets[output.clamped_row(i, half)]);
      });
    }
    if (addend != Addend::by_column && addend != Addend::by_row) return;
    if (Tile::kIsGrouped && output.job.entry == kNoGroup) return;
    ptx::wait_for_previous_kernel();
    const bool by_column = addend == Addend::by_column;
    const std::int64_t stride = by_column ? e.c_strides.col : e.c_strides.row;
    Output::Stored::visit(e.c_format, [&](auto type) {
      const auto* c =
          static_cast<const BitsOf<decltype(type)>*>(e.c) + output.job.entry * e.c_strides.batch;
      for_each_place(bias_, [&](int i, int second) {
        return c[(by_column ? col_of(output, i, second) : output.clamped_row(i, second)) * stride];
      });
    });
  }

  /// Of the two rows of a row block, or of the lane's two columns of a patch.
  MYGEMM_DEVICE Vector<std::uint32_t, 2> bias_bits(int index) const { return pick(bias_, index); }
  MYGEMM_DEVICE Vector<float, 2> row_values(int block) const { return pick(row_values_, block); }
  MYGEMM_DEVICE Vector<float, 2> col_scales(int patch) const { return pick(col_scales_, patch); }
  MYGEMM_DEVICE Vector<int, 2> targets(int block) const { return pick(targets_, block); }

 private:
  using Tile = typename Output::Tile;
  static constexpr int kRowBlocks = Tile::kRowBlocks;

  static MYGEMM_DEVICE int col_of(const Output& output, int patch, int second) {
    return output.clamped_col(patch * kPatchCols + 2 * output.lane + second);
  }

  template <class Value, int kCount, class Load>
  static MYGEMM_DEVICE void for_each_place(Vector<Value, 2> (&pairs)[kCount], Load load) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) pairs[i] = {{load(i, 0), load(i, 1)}};
  }

  /// Registers cannot be indexed.
  template <class Pair, int kCount>
  static MYGEMM_DEVICE Pair pick(const Pair (&pairs)[kCount], int index) {
    Pair pair = pairs[0];
#pragma unroll
    for (int i = 1; i < kCount; ++i)
      pair = {{index == i ? pairs[i][0] : pair[0], index == i ? pairs[i][1] : pair[1]}};
    return pair;
  }

  /// As they were loaded, since converting or joining them would wait for the loads.
  Vector<std::uint32_t, 2> bias_[larger(Output::kPatchesAcross, kRowBlocks)] = {};
  Vector<float, 2> row_values_[kRowBlocks] = {};
  Vector<float, 2> col_scales_[Output::kPatchesAcross] = {};
  Vector<int, 2> targets_[kRowBlocks] = {};
};

}  // namespace mygemm::hopper
