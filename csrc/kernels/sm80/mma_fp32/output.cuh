// The way from a block's sums to D: through shared memory, where the teams' shares are added up.
#pragma once

#include <cstdint>

#include "kernels/common/block_tile.cuh"
#include "layout/mma_fragment.h"

namespace mygemm::mma_fp32 {

template <class Config>
using Shares =
    typename Config::Element[Config::kTeams][Config::kTileM][layout::strip_pitch(Config::kTileN)];

template <class Config>
class Output {
  using Element = typename Config::Element;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kRunsAcross = Config::kTileN / kWidth;
  static constexpr int kRuns = Config::kTileM * kRunsAcross / Config::kThreads;
  static_assert(kRuns * Config::kThreads == Config::kTileM * kRunsAcross);
  using Run = Vector<Element, kWidth>;

 public:
  static MYGEMM_DEVICE void store(const TileArguments<Element>& arguments, const BlockTile& block,
                                  const Shares<Config>& shares) {
    // Runs go down where D's rows have no vectors (see common/column_store.cuh). From here on, a
    // row is what a run lies in.
    const bool down = arguments.stores_by_columns;
    const LinearEpilogue<Element> epilogue =
        down ? arguments.epilogue.transposed() : arguments.epilogue;
#pragma unroll 1
    for (int i = 0; i < kRuns; ++i) {
      const Place place = place_of(i * Config::kThreads + threadIdx.x, arguments);
      const std::int64_t d_row = down ? block.col + place.col : block.row + place.row;
      const std::int64_t d_col = down ? block.row + place.row : block.col + place.col;
      if (d_row < epilogue.m)
        epilogue.store(block.d_entry, d_row, d_col, total(shares, place, down));
    }
  }

 private:
  struct Place {
    unsigned row;
    unsigned col;
  };

  /// Where a run starts in the tile. Neighbouring lanes follow D's memory, which runs down the
  /// columns in a transposed product.
  static MYGEMM_DEVICE Place place_of(unsigned index, const TileArguments<Element>& arguments) {
    if (arguments.stores_by_columns)
      return {index / Config::kTileN * kWidth, index % Config::kTileN};
    if (arguments.epilogue.d_strides.col == 1)
      return {index / kRunsAcross, index % kRunsAcross * kWidth};
    return {index % Config::kTileM, index / Config::kTileM * kWidth};
  }

  static MYGEMM_DEVICE Run total(const Shares<Config>& shares, Place place, bool down) {
    const auto share_of = [&](int team) {
      if (!down) return *reinterpret_cast<const Run*>(&shares[team][place.row][place.col]);
      Run share;
#pragma unroll
      for (int e = 0; e < kWidth; ++e) share[e] = shares[team][place.row + e][place.col];
      return share;
    };
    Run run = share_of(0);
#pragma unroll
    for (int team = 1; team < Config::kTeams; ++team) {
      const Run share = share_of(team);
#pragma unroll
      for (int e = 0; e < kWidth; ++e) run[e] = add(run[e], share[e]);
    }
    return run;
  }
};

}  // namespace mygemm::mma_fp32
