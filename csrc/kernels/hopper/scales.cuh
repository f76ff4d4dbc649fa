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
  ///
  /// This warp shares its scheduler with two consumer warps that have no cycle to spare, so a step
  /// only moves its addresses on.
  template <class Loop>
  MYGEMM_DEVICE bool open(const Job& job, Loop loop) const {
    constexpr int kCopiesOfA = Tile::kM / kWarpSize;
    constexpr int kCopies = ceil_div(Tile::kM + Tile::kScalesOfB, kWarpSize);
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
    const bool is_void = Tile::kIsGrouped && job.entry == kNoGroup;
    const float* from[kCopies];
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const BlockScales& scales = i < kCopiesOfA ? own.of_a : own.of_b;
      const int place = i * kWarpSize + lane;
      const int line =
          i < kCopiesOfA ? smaller(job.row + place, own.m - 1) : line_of_b(job, place - Tile::kM);
      from[i] = is_void ? scales.values : scales.at(job.entry, line, job.first_step);
    }
    auto& shared = ptx::shared_storage<typename Tile::Shared>();
    return loop(0, [&](int /*step*/, typename Tile::Stage& /*stage*/, std::uint64_t& barrier) {
      float* const to = shared.scales[&barrier - shared.full] + lane;
#pragma unroll
      for (int i = 0; i < kCopies; ++i) {
        if (i + 1 < kCopies || i * kWarpSize + lane < Tile::kM + Tile::kScalesOfB)
          ptx::cp_async_word(to + i * kWarpSize, from[i], is_void ? 0 : 4);
        ptx::advance(from[i], (i < kCopiesOfA ? own.of_a : own.of_b).strides.col);
      }
      ptx::arrive_when_copied(barrier);
    });
  }

  /// Up's lines follow the gate's.
  MYGEMM_DEVICE int line_of_b(const Job& job, int index) const {
    const int col = index * Tile::kColsPerScale;
    const bool is_up = Tile::kOutputCols < Tile::kN && col >= Tile::kOutputCols;
    return smaller(job.col + col - (is_up ? Tile::kOutputCols : 0), own.n - 1) +
           (is_up ? own.n : 0);
  }
};

/// What a thread's short sums of one stage are multiplied by.
template <class Tile>
class StageScales {
 public:
  MYGEMM_DEVICE StageScales(const Reader<Tile>& reader, int stage, int lane) {
    const float* const scales = reader.pipeline.shared.scales[stage];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      rows_[half] = scales[reader.warp * kWarpRows + lane / 4 + 8 * half];
    const auto* const of_b = reinterpret_cast<const Run*>(scales + Tile::kM);
#pragma unroll
    for (int i = 0; i < kRuns; ++i) cols_[i] = of_b[kByColumn ? 4 * i + lane % 4 : 0];
  }

  /// The two scales meet first, so that the transposed product gives the same bits.
  MYGEMM_DEVICE float operator[](int sum) const {
    return rows_[sum / 2 % 2] *
           (kByColumn ? cols_[sum / 4][sum % 2] : cols_[0][2 * sum / kPatchCols]);
  }

 private:
  static constexpr bool kByColumn = Tile::kColsPerScale == 1;
  /// What one load brings: the thread's two of each eight columns, or the scales of all patches.
  using Run =
      Vector<float, kByColumn ? 2 : round_up(Tile::kScalesOfB, Tile::kScalesOfB > 2 ? 4 : 1)>;
  static constexpr int kRuns = kByColumn ? Tile::kN / 8 : 1;

  float rows_[2];
  Run cols_[kRuns];
};

}  // namespace mygemm::hopper
