// Which lane holds which element in mma.sync, and where it finds that element in shared memory.
//
// A fragment is 16 rows of an operand by one step of K: all of an instruction's A, or the B of two
// instructions. It is four quadrants of 8 rows by half a step, and each lane has one register of
// each. Four neighbouring lanes share a row.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "layout/operand_tile.h"

namespace mygemm::layout {

inline constexpr int kFragmentExtent = 16;
inline constexpr int kQuadrants = 4;
/// The columns of one instruction's sums.
inline constexpr int kSumCols = 8;

enum class Side : std::uint8_t { a, b };

/// The elements of K in one register, and in one instruction.
MYGEMM_HOST_DEVICE constexpr int register_depth(int element_bytes) {
  return larger(4 / element_bytes, 1);
}
MYGEMM_HOST_DEVICE constexpr int step_depth(int element_bytes) {
  return 8 * register_depth(element_bytes);
}

/// Quadrants are numbered so that each instruction's registers are neighbours.
MYGEMM_HOST_DEVICE constexpr int mn_half(Side side, int quadrant) {
  return side == Side::a ? quadrant % 2 : quadrant / 2;
}
MYGEMM_HOST_DEVICE constexpr int k_half(Side side, int quadrant) {
  return side == Side::a ? quadrant / 2 : quadrant % 2;
}

/// The place in a fragment of the first element in a lane's register.
MYGEMM_HOST_DEVICE constexpr int fragment_mn(Side side, int lane, int quadrant) {
  return mn_half(side, quadrant) * 8 + lane / 4;
}
MYGEMM_HOST_DEVICE constexpr int fragment_k(Side side, int lane, int quadrant, int element_bytes) {
  return (k_half(side, quadrant) * 4 + lane % 4) * register_depth(element_bytes);
}

/// The place of a lane's sum `i`, of four, in an instruction's 16 x 8 outputs.
MYGEMM_HOST_DEVICE constexpr int sum_row(int lane, int i) { return i / 2 * 8 + lane / 4; }
MYGEMM_HOST_DEVICE constexpr int sum_col(int lane, int i) { return lane % 4 * 2 + i % 2; }

/// What a lane reads for one register of a tile's first fragment, with plain loads.
MYGEMM_HOST_DEVICE constexpr int element_offset(SwizzledTile tile, Side side, int lane,
                                                int quadrant) {
  return tile.offset_of(fragment_mn(side, lane, quadrant),
                        fragment_k(side, lane, quadrant, tile.element_bytes));
}

/// The chunk that a lane names to ldmatrix for that fragment: eight lanes for each quadrant.
MYGEMM_HOST_DEVICE constexpr int ldmatrix_offset(SwizzledTile tile, Side side, int lane) {
  if (tile.interleaved()) return tile.offset(lane, 0);
  const int extent = mn_half(side, lane / 8);
  const int ks = k_half(side, lane / 8);
  return tile.k_major ? tile.offset(extent * 8 + lane % 8, ks * kChunkBytes)
                      : tile.offset(ks * 8 + lane % 8, extent * kChunkBytes);
}

/// Sums leave a warp through a strip of 16 rows in shared memory. The padding spreads the rows that
/// are written together over the banks.
MYGEMM_HOST_DEVICE constexpr int strip_pitch(int cols) { return cols + 8; }

/// In sums. Swapping neighbouring chunks in every second 128 bytes does the same for readers, who
/// take every second chunk.
MYGEMM_HOST_DEVICE constexpr int strip_index(int row, int col, int cols, int sum_bytes) {
  const int swap = (row * cols + col) * sum_bytes / kBankRowBytes % 2;
  return row * strip_pitch(cols) + (col ^ (swap * kChunkBytes / sum_bytes));
}

}  // namespace mygemm::layout
