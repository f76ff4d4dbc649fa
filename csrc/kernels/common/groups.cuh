// Finds a grouped product's tiles from offsets that only the device can read.
//
// Tiles are numbered group after group. A warp reads 32 offsets at a time, a lane one, and a prefix
// sum and a ballot tell which of those groups has a given tile. So no launch is needed to set up.
#pragma once

#include <cstdint>

#include "core/math.h"
#include "kernels/common/warp_scan.cuh"
#include "kernels/launch.h"
#include "layout/divisor.h"
#include "ptx/dependent_launch.cuh"
#include "ptx/prefetch.cuh"

namespace mygemm {

/// The groups of a product whose M or K is cut, and the tiles that cover them.
struct Groups {
  const std::int32_t* offsets;
  int count;
  int extent;  ///< Of the axis that is cut.
  bool cuts_k;
  int m;
  int band;  ///< About so many rows of tiles are walked a column at a time, as in a TileOrder.
  layout::Divisor tile_m;
  layout::Divisor cols;  ///< Of tiles.

  static Groups of(const Launch& launch, int tile_m, int tile_n, int band) {
    const Problem& problem = launch.problem;
    return {launch.operands.offsets,
            static_cast<int>(problem.batch),
            static_cast<int>(problem.cut_extent()),
            problem.cut == Cut::k,
            static_cast<int>(problem.m),
            band,
            layout::Divisor::of(tile_m),
            layout::Divisor::of(ceil_div(problem.n, tile_n))};
  }
};

/// The group of the rows past the last offset, whose results are zeros.
inline constexpr int kNoGroup = -1;

struct GroupTile {
  int group;
  int begin;  ///< Of the group, along the axis that is cut.
  int end;
  int row;      ///< In D.
  int row_end;  ///< The tile stores no row from here on. 0 if there is no such tile.
  int col;      ///< In tiles.
};

/// A whole warp makes one and calls it, with the same arguments in every lane.
class GroupWalk {
 public:
  MYGEMM_DEVICE GroupWalk(const Groups& groups, int lane) : groups_(groups), lane_(lane) {
    ptx::wait_for_previous_kernel();
    // Each later read would otherwise wait for memory in its turn.
    constexpr int kSector = 8;
    if (lane * kSector < groups.count) ptx::prefetch_to_l1(groups.offsets + lane * kSector);
    read_groups();
  }

  /// `index` is no less than the one before it.
  MYGEMM_DEVICE GroupTile find(int index) {
    const int tile_row = groups_.cols.divide(index).quotient;
    unsigned later = 0;
    while ((later = __ballot_sync(kAllLanes, tile_row < rows_end_)) == 0) {
      if (groups_.count - first_group_ < kWarpSize) return {};
      first_group_ += kWarpSize;
      read_groups();
    }
    const int owner = __ffs(static_cast<int>(later)) - 1;
    const int begin = __shfl_sync(kAllLanes, begin_, owner);
    const int end = __shfl_sync(kAllLanes, end_, owner);
    const int rows = tile_rows(begin, end);
    const int cols = static_cast<int>(groups_.cols.divisor);
    const int place = index - (__shfl_sync(kAllLanes, rows_end_, owner) - rows) * cols;

    // The bands are equal, since a last one of few rows would read all of B for little work.
    const int band = ceil_div(rows, larger((rows + groups_.band / 2) / groups_.band, 1));
    const int first_row = place / (band * cols) * band;
    const int height = smaller(band, rows - first_row);
    const int in_band = place - first_row * cols;
    const int col = in_band / height;
    // Each column starts a row further down. A persistent block takes tiles at a fixed distance,
    // and might otherwise get all of a group's short last tiles, or none.
    const int row =
        (first_row + (in_band + col) % height) * static_cast<int>(groups_.tile_m.divisor);
    const int group = first_group_ + owner;
    return {
        group < groups_.count ? group : kNoGroup, begin, end, groups_.cuts_k ? row : begin + row,
        groups_.cuts_k ? groups_.m : end,         col};
  }

 private:
  MYGEMM_DEVICE int tile_rows(int begin, int end) const {
    const int rows = groups_.cuts_k ? groups_.m : end - begin;
    return rows == 0 ? 0 : groups_.tile_m.divide(rows - 1).quotient + 1;
  }

  /// Whatever the offsets hold, the groups lie one after another within the axis.
  MYGEMM_DEVICE void read_groups() {
    const bool is_group = lane_ < groups_.count - first_group_;
    const int offset = is_group ? groups_.offsets[first_group_ + lane_] : groups_.extent;
    const int start = of_last_lane(end_);
    end_ = scan(larger(smaller(offset, groups_.extent), start), lane_,
                [](int left, int right) { return larger(left, right); });
    const int before = __shfl_up_sync(kAllLanes, end_, 1);
    begin_ = lane_ == 0 ? start : before;
    const int rows = is_group || !groups_.cuts_k ? tile_rows(begin_, end_) : 0;
    rows_end_ = of_last_lane(rows_end_) + running_sum(rows, lane_);
  }

  const Groups& groups_;
  int lane_;
  int first_group_ = 0;  ///< That of lane 0.
  int begin_ = 0;        ///< Of this lane's group.
  int end_ = 0;
  int rows_end_ = 0;  ///< The rows of tiles in it and in all before it.
};

}  // namespace mygemm
