// How a tile of A or B lies in shared memory for the warp-level Tensor Core kernels. A row of the
// tile is a run that is contiguous in global memory too, so 16-byte copies fill it as it is: a row
// (a row of A, a column of B) if the operand is K-major, and one step of K otherwise.
#pragma once

#include "core/macros.h"
#include "core/math.h"

namespace mygemm::layout {

inline constexpr int kChunkBytes = 16;
/// One word in each of the 32 banks.
inline constexpr int kBankRowBytes = 128;

struct TileShape {
  int extent;
  int depth;  ///< Along K.
  int element_bytes;
  bool k_major;

  MYGEMM_HOST_DEVICE constexpr int rows() const { return k_major ? extent : depth; }
  MYGEMM_HOST_DEVICE constexpr int row_bytes() const {
    return (k_major ? depth : extent) * element_bytes;
  }
};

/// Readers take the same columns of several rows at once. Rows one chunk longer than they need be
/// put those in different banks. This is the only remedy open to nvcuda::wmma, which takes a pitch.
struct PaddedTile : TileShape {
  MYGEMM_HOST_DEVICE constexpr int pitch_bytes() const { return row_bytes() + kChunkBytes; }
  MYGEMM_HOST_DEVICE constexpr int bytes() const { return rows() * pitch_bytes(); }
  MYGEMM_HOST_DEVICE constexpr int offset(int row, int byte) const {
    return row * pitch_bytes() + byte;
  }
  MYGEMM_HOST_DEVICE static constexpr int combine(int first, int second) { return first + second; }
  MYGEMM_HOST_DEVICE constexpr bool interleaved() const { return false; }
};

/// The remedy that wastes no memory: each row permutes its chunks in its own way. All sizes are
/// powers of two.
struct SwizzledTile : TileShape {
  MYGEMM_HOST_DEVICE constexpr int bytes() const { return rows() * row_bytes(); }

  /// ldmatrix hands each lane 32 bits, and can transpose only units of 16.
  MYGEMM_HOST_DEVICE constexpr bool suits_ldmatrix() const {
    return element_bytes <= (k_major ? 4 : 2);
  }

  /// Bytes are transposed in pairs and then sorted, which needs the rows in the order of
  /// interleaved_k and leaves the rows in that of interleaved_line.
  MYGEMM_HOST_DEVICE constexpr bool interleaved() const { return element_bytes == 1 && !k_major; }

  /// ldmatrix reads one chunk of eight rows at once; plain loads read two chunks of four rows.
  MYGEMM_HOST_DEVICE constexpr int offset(int row, int byte) const {
    const int rows_side_by_side = larger(kBankRowBytes / row_bytes(), 1);
    const int key = suits_ldmatrix() ? row % 8 / rows_side_by_side : row % 4 * 2;
    return (row * row_bytes() + byte) ^ (key * kChunkBytes);
  }

  MYGEMM_HOST_DEVICE constexpr int offset_of(int mn, int k) const {
    return k_major ? offset(mn, k * element_bytes) : offset(k, mn * element_bytes);
  }

  /// The offset of the sum of two places that have no bit in common, from the offsets of each. It
  /// equals first ^ second, but with a constant `second` most of it folds into the instruction.
  MYGEMM_HOST_DEVICE static constexpr int combine(int first, int second) {
    return (first ^ (second % kBankRowBytes)) + second / kBankRowBytes * kBankRowBytes;
  }
};

/// The step of K in a row of an interleaved tile: 0 1 4 5 8 9 12 13, then 2 3 6 7 10 11 14 15.
MYGEMM_HOST_DEVICE constexpr int interleaved_k(int row) {
  return row / 16 * 16 + row % 8 / 2 * 4 + row / 8 % 2 * 2 + row % 2;
}

/// The row of an interleaved tile that the instruction sees as `mn`: of each 16, first the even
/// ones and then the odd.
MYGEMM_HOST_DEVICE constexpr int interleaved_line(int mn) {
  return mn / 16 * 16 + mn % 8 * 2 + mn / 8 % 2;
}

}  // namespace mygemm::layout
