// A stage of a tf32 operand that runs along M, which wgmma cannot read from shared memory. The
// consumers load it into registers and feed it from there.
//
// It is made of swizzled boxes, each 32 lines of K that cover 32 of M. An instruction expects lane
// 4g + t to hold rows g and g + 8 of its warp's 16, at k = t and t + 4. Which rows of the tile
// those stand for is ours to choose: two neighbours, which one load brings.
#pragma once

#include "core/macros.h"
#include "layout/wgmma_tile.h"

namespace mygemm::layout {

struct FedTile {
  static constexpr int kBoxSide = 32;
  static constexpr int kElementBytes = 4;
  static constexpr int kBoxBytes = kBoxSide * kBoxSide * kElementBytes;

  /// The first of a thread's two rows. Half a warp, whose loads are served together, reads two
  /// chunks of four lines. Those chunks are four apart, so that the swizzle spreads all eight.
  static MYGEMM_HOST_DEVICE constexpr int row(int warp, int lane) {
    const int g = lane / 4;
    return warp / 2 * kBoxSide + g / 2 % 2 * 16 + warp % 2 * 8 + g / 4 * 4 + g % 2 * 2;
  }

  static MYGEMM_HOST_DEVICE constexpr int offset(int row, int k) {
    return row / kBoxSide * kBoxBytes + swizzled_128(k, row % kBoxSide / 4) +
           row % 4 * kElementBytes;
  }
};

}  // namespace mygemm::layout
