// A consumer warp's staging memory as two swizzled patches of 16-bit results, used in turn: one is
// filled while the other drains.
#pragma once

#include "kernels/wgmma/spec.h"

namespace mygemm::wgmma {

inline constexpr int kElementBytes = layout::WgmmaTile::kElementBytes;
inline constexpr int kPatchBytes = kWarpRows * kStoreColumns * kElementBytes;
static_assert(2 * kPatchBytes == kStagingBytes);

/// To move a patch in 16-byte chunks, eight lanes take a row, and the warp four rows a pass.
inline constexpr int kChunkElements = kVectorBytes / kElementBytes;
inline constexpr int kLanesPerRow = kStoreColumns / kChunkElements;
inline constexpr int kRowsPerPass = 32 / kLanesPerRow;

/// Bytes from the start of the staging memory to an element of patch 0. Columns -64 to -1 and 64 to
/// 127 are in the other patch, so a row of a tile can be followed from one patch into the next.
MYGEMM_DEVICE int staged_offset(int row, int col) {
  const auto wrapped = static_cast<unsigned>(col) % (2 * kStoreColumns);
  return static_cast<int>(wrapped / kStoreColumns * kPatchBytes +
                          layout::swizzled_128(row, wrapped % kStoreColumns / kChunkElements) +
                          wrapped % kChunkElements * kElementBytes);
}

/// The same element of the patch that is `count` turns later.
MYGEMM_DEVICE int after_turns(int offset, int count) { return offset ^ (count % 2 * kPatchBytes); }

}  // namespace mygemm::wgmma
