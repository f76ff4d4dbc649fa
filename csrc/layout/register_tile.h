// Who touches what in the tiled kernel's shared memory. A tile lies there as [k][row], so a thread
// reads the values of several rows of A, or columns of B, in one 16-byte load.
#pragma once

#include <cstdint>

#include "core/macros.h"

namespace mygemm::layout {

/// Elements added to each row of the tile. They move rows that are one chunk of K apart by 64
/// bytes, half of the banks, whatever the size of an element is.
inline constexpr int kPadding = 4;

struct TilePlace {
  int mn;
  int k;
};

/// How threads share out a tile, in chunks of `width` elements.
enum class Chunks : std::uint8_t {
  /// Each is a vector of a K-major operand, and is transposed as it is stored. A warp
  /// takes just two from each row: a whole sector, and all the banks once.
  k_major,
  /// Each is neighbouring rows at one k, and neighbouring threads take the next rows.
  mn_major,
  /// The same chunks, but neighbouring threads take the next k. This is for a K-major
  /// operand without vectors: a warp's load then touches 2 to 4 of its rows, rather than 16.
  crosswise
};

/// Where chunk `index` starts in a tile of `extent` x `depth`.
MYGEMM_HOST_DEVICE constexpr TilePlace chunk_place(int index, Chunks chunks, int extent, int depth,
                                                   int width) {
  if (chunks == Chunks::k_major) {
    return {index / 2 % extent, (index / (2 * extent) * 2 + index % 2) * width};
  }
  if (chunks == Chunks::crosswise) return {index / depth * width, index % depth};
  return {index % (extent / width) * width, index / (extent / width)};
}

/// A warp's lanes form a grid over its outputs.
inline constexpr int kLaneRows = 4;
inline constexpr int kLaneCols = 8;

/// Lanes that differ in bit 0 share a column, and in bit 1 a row. Shared memory serves a 16-byte
/// load in two passes rather than four when such pairs ask for the same address.
MYGEMM_HOST_DEVICE constexpr int lane_row(int lane) { return lane % 2 + lane / 16 * 2; }
MYGEMM_HOST_DEVICE constexpr int lane_col(int lane) { return lane / 2 % kLaneCols; }

/// How far a thread's row or column `i` lies from its first. It owns runs of `width`, between which
/// lie the runs of the other `lanes`, so that a warp's loads are dense.
MYGEMM_HOST_DEVICE constexpr int owned_mn(int i, int lanes, int width) {
  return i / width * (lanes * width) + i % width;
}

}  // namespace mygemm::layout
