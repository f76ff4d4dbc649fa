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
#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/setup.h"
#include "layout/fed_tile.h"
#include "ptx/dependent_launch.cuh"
#include "ptx/prefetch.cuh"

namespace mygemm::hopper {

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
  const Job& job;
  int warp;
  int lane;

  /// A group has at most a bias, which spares its instances the code for the rest.
  MYGEMM_DEVICE Addend addend() const {
    return Tile::kIsGrouped && setup.addend != Addend::none ? Addend::by_column : setup.addend;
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
    return (Tile::kIsGrouped ? job.row_end : static_cast<int>(epilogue.m)) - first;
  }
  MYGEMM_DEVICE int cols() const {
    return smaller(static_cast<int>(epilogue.n) - job.col, Tile::kOutputCols);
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

/// A bias and the scales. A warp's part of them is so small that it is loaded before the main loop,
/// which hides the wait. A lane keeps those of its own rows, and of columns 2l and 2l + 1 of each
/// patch, which it passes to their owners.
template <class Output>
class Inputs {
 public:
  MYGEMM_DEVICE explicit Inputs(const Output& output) {
    const auto& e = output.epilogue;
    const Addend addend = output.addend();
    if (!output.setup.prefetches_c_late) output.prefetch_c();
    if constexpr (Output::Functor::kReadsScales) {
      ptx::wait_for_previous_kernel();
      for_each_place(row_scales_,
                     [&](int i, int half) { return e.row_scales[output.clamped_row(i, half)]; });
      for_each_place(col_scales_,
                     [&](int j, int second) { return e.col_scales[col_of(output, j, second)]; });
    }
    if (addend != Addend::by_column && addend != Addend::by_row) return;
    if (Output::Tile::kIsGrouped && output.job.entry == kNoGroup) return;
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
  MYGEMM_DEVICE Vector<float, 2> row_scales(int block) const { return pick(row_scales_, block); }
  MYGEMM_DEVICE Vector<float, 2> col_scales(int patch) const { return pick(col_scales_, patch); }

 private:
  static constexpr int kRowBlocks = Output::Tile::kRowBlocks;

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
  Vector<float, 2> row_scales_[kRowBlocks] = {};
  Vector<float, 2> col_scales_[Output::kPatchesAcross] = {};
};

/// What a functor is given: a thread's kCount outputs of a patch, from its column `first_col` on.
/// Unless kAddend is `any`, it is known to hold, C to be 16-bit, the columns to share their scale,
/// and that there is no activation.
template <class Output, Addend kAddend, int kCount>
struct Fragment {
  using Result = typename Output::Result;
  using Results = Vector<Result, kCount>;

  const Output& output;
  const Inputs<Output>& inputs;
  int block;
  int patch;
  int first_col;
  Vector<typename Output::Tile::Sum, kCount> sums[Output::Functor::kProducts];

  MYGEMM_DEVICE Activation activation() const {
    return kAddend == Addend::any ? output.epilogue.activation : Activation::none;
  }
  MYGEMM_DEVICE bool has_c() const { return addend() != Addend::none; }

  MYGEMM_DEVICE Results c() const {
    const int format = kAddend == Addend::any ? output.epilogue.c_format : 0;
    return Output::Stored::visit(format, [&](auto type) {
      using Value = decltype(type);
      if (addend() == Addend::by_column) return bias_of_columns<Value>();
      if (addend() == Addend::by_row) {
        const auto bits = inputs.bias_bits(block);
        return fill<Result>([&](int half, int) { return widen<Value>(bits[half]); });
      }
      return load_c<Value>();
    });
  }

  MYGEMM_DEVICE Vector<float, kCount> scales() const {
    const Vector<float, 2> of_rows = inputs.row_scales(block);
    const Vector<float, 2> of_cols = inputs.col_scales(kAddend == Addend::any ? patch : 0);
    float of_col[2];
    return fill<float>([&](int half, int col) {
      if (half == 0)
        of_col[col % 2] = kAddend == Addend::any ? from_owner(of_cols[col % 2], col) : of_cols[0];
      return of_rows[half] * of_col[col % 2];
    });
  }

 private:
  MYGEMM_DEVICE Addend addend() const { return kAddend == Addend::any ? output.addend() : kAddend; }

  /// `value(half, col)`, where `col` counts from the lane's first column of the patch.
  template <class Value, class Function>
  MYGEMM_DEVICE Vector<Value, kCount> fill(Function value) const {
    Vector<Value, kCount> values;
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = value(i / 2 % 2, first_col + i / 4 * 8 + i % 2);
    return values;
  }

  template <class Value>
  MYGEMM_DEVICE Value from_owner(Value kept, int col) const {
    return __shfl_sync(0xFFFFFFFF, kept, col / 2 + output.lane % 4);
  }

  template <class Value>
  static MYGEMM_DEVICE Result widen(std::uint32_t word) {
    const auto bits = static_cast<BitsOf<Value>>(word);
    return convert<Result>(reinterpret_cast<const Value&>(bits));
  }

  template <class Value>
  MYGEMM_DEVICE Results bias_of_columns() const {
    const auto kept = inputs.bias_bits(patch);
    std::uint32_t bits[2];
    return fill<Result>([&](int half, int col) {
      if (half == 0 && sizeof(Value) == 4) {
        bits[col % 2] = from_owner(kept[col % 2], col);
      } else if (half == 0 && col % 2 == 0) {
        bits[0] = from_owner(kept[0] | kept[1] << 16, col);
        bits[1] = bits[0] >> 16;
      }
      return widen<Value>(bits[col % 2]);
    });
  }

  /// Each thread loads the values that it needs itself. For 16-bit ones that uses half of each
  /// sector, but L1 has the other half for the next load, and nothing waits for another thread.
  template <class Value>
  MYGEMM_DEVICE Results load_c() const {
    const auto& e = output.epilogue;
    const int own_col = patch * kPatchCols + output.lane % 4 * 2;
    const auto start = [&](int half) {
      return static_cast<const Value*>(e.c) + e.c_strides.offset(output.job.entry,
                                                                 output.clamped_row(block, half),
                                                                 output.job.col + own_col);
    };
    const Value* const rows[] = {start(0), start(1)};
    std::uint32_t pair = 0;
    return fill<Result>([&](int half, int col) {
      if constexpr (kAddend == Addend::in_pairs) {
        if (col % 2 == 0) pair = *reinterpret_cast<const std::uint32_t*>(rows[half] + col);
        return widen<Value>(pair >> col % 2 * 16);
      } else {
        return convert<Result>(col < output.cols() - own_col ? rows[half][col * e.c_strides.col]
                                                             : Value{});
      }
    });
  }
};

}  // namespace mygemm::hopper
