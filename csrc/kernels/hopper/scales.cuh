// Block scales on their way from memory to the sums. A step is one block deep.
//
// One more producer warp copies a step's scales to its stage, four bytes a lane. TMA would do only
// for scales that are aligned and run along M. Read by the consumers themselves, they would leave a
// small tile waiting for memory at every step.
#pragma once

#include <cstdint>

#include "kernels/common/block_scales.cuh"
#include "kernels/common/groups.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/setup.h"
#include "ptx/cp_async.cuh"

namespace mygemm::hopper {

/// It has the members that loads.cuh lists.
template <class Tile>
struct ScaleLoad {
  static constexpr Side kSide = Side::scales;

  struct Arguments {
    BlockScales of_a;
    BlockScales of_b;
    int m;
    int n;
  };

  const Arguments& own;

  static Arguments arguments(const Prepared& prepared) {
    const auto& [problem, operands, schedule, queue] = prepared.launch;
    return {BlockScales::of(problem.scale_a, operands.scale_a, operands.scale_strides_a),
            BlockScales::of(problem.scale_b, operands.scale_b, operands.scale_strides_b),
            static_cast<int>(problem.m), static_cast<int>(problem.n)};
  }

  static MYGEMM_DEVICE std::uint64_t* barriers(typename Tile::Shared& shared) {
    return shared.full;
  }

  /// A place past an edge repeats the last one. A job of no group has zeros, and reads nothing.
  template <class Loop>
  MYGEMM_DEVICE bool open(const Job& job, Loop loop) const {
    auto& shared = ptx::shared_storage<typename Tile::Shared>();
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
    const bool is_void = Tile::kIsGrouped && job.entry == kNoGroup;
    return loop(0, [&](int step, typename Tile::Stage& stage, std::uint64_t& barrier) {
      float* const to = shared.scales[&stage - shared.stages];
      const auto copy = [&](int place, const BlockScales& scales, int line) {
        ptx::cp_async_word(to + place, is_void ? scales.values : scales.at(job.entry, line, step),
                           is_void ? 0 : 4);
      };
#pragma unroll
      for (int row = lane; row - lane < Tile::kM; row += kWarpSize)
        copy(row, own.of_a, smaller(job.row + row, own.m - 1));
      constexpr int kOfB = ceil_div(Tile::kN, Tile::kColsPerScale);
#pragma unroll
      for (int i = lane; i - lane < kOfB; i += kWarpSize) {
        const int col = i * Tile::kColsPerScale;
        const bool is_up = Tile::kOutputCols < Tile::kN && col >= Tile::kOutputCols;
        const int line = smaller(job.col + col - (is_up ? Tile::kOutputCols : 0), own.n - 1);
        if (i < kOfB) copy(Tile::kM + i, own.of_b, is_up ? own.n + line : line);
      }
      ptx::arrive_when_copied(barrier);
    });
  }
};

/// What a thread's short sums, of kCols columns from `first_col` on, are multiplied by. The scales
/// are read while the Tensor Cores work, and so before the stage is released.
template <class Tile, int kCols>
class StageScales {
 public:
  MYGEMM_DEVICE StageScales(const Reader<Tile>& reader, int stage, int lane, int first_col)
      : first_col_(first_col) {
    const float* const scales = reader.pipeline.shared.scales[stage];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      rows_[half] = scales[reader.warp * kWarpRows + lane / 4 + 8 * half];
    const float* const of_b = scales + Tile::kM + first_col / Tile::kColsPerScale;
#pragma unroll
    for (int i = 0; i < kCount; i += kByColumn ? 2 : 1) {
      if constexpr (kByColumn) {
        const float2 pair = *reinterpret_cast<const float2*>(of_b + 4 * i + lane % 4 * 2);
        cols_[i] = pair.x;
        cols_[i + 1] = pair.y;
      } else {
        cols_[i] = of_b[i];
      }
    }
  }

  /// The two scales meet first, so that the transposed product gives the same bits.
  MYGEMM_DEVICE float operator[](int sum) const {
    const int col = first_col_ % kPatchCols + sum / 4 * 8;
    return rows_[sum / 2 % 2] * cols_[kByColumn ? sum / 4 * 2 + sum % 2 : col / kPatchCols];
  }

 private:
  static constexpr bool kByColumn = Tile::kColsPerScale == 1;
  static constexpr int kCount = kByColumn ? kCols / 4 : ceil_div(kCols, kPatchCols);

  int first_col_;
  float rows_[2];
  float cols_[kCount];
};

}  // namespace mygemm::hopper
