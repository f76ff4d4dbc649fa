// A consumer warp's staging memory as two swizzled patches of 16-bit results, used in turn: one is
// filled while the other drains.
#pragma once

#include <cstdint>
#include <cuda/ptx>
#include <type_traits>

#include "kernels/common/numeric.cuh"
#include "kernels/hopper/spec.h"
#include "ptx/stmatrix.cuh"

namespace mygemm::hopper {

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

/// Rounds a warp's 16 x 16 results from column `col` on, as four 8 x 8 matrices in the
/// accumulators' order: upper left, lower left, upper right, lower right.
template <class Element, int kCount>
MYGEMM_DEVICE void round_block(std::uint32_t (&pairs)[4], const float (&results)[kCount], int col) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 pair{results[col / 2 + 2 * i], results[col / 2 + 2 * i + 1]};
    if constexpr (std::is_same_v<Element, __half>) {
      const __half2 rounded = __float22half2_rn(pair);
      pairs[i] = reinterpret_cast<const std::uint32_t&>(rounded);
    } else {
      const __nv_bfloat162 rounded = __float22bfloat162_rn(pair);
      pairs[i] = reinterpret_cast<const std::uint32_t&>(rounded);
    }
  }
}

/// Stages `width` columns of a warp's results, from `first_col` on, as a row-major patch.
template <class Element, int kCount>
MYGEMM_DEVICE void stage_rows(unsigned char* patch, const float (&results)[kCount], int first_col,
                              int width, int lane) {
#pragma unroll
  for (int col = 0; col < width; col += 16) {
    std::uint32_t pairs[4];
    round_block<Element>(pairs, results, first_col + col);
    // Each lane names one of the four matrices' 32 rows.
    ptx::stmatrix(patch + staged_offset(lane % kWarpRows, col + lane / kWarpRows * 8), pairs);
  }
}

/// Moves the next patch's sums to the front. Registers cannot be indexed, so this is how a loop
/// over patches stays rolled.
template <int kCount>
MYGEMM_DEVICE void drop_patch(float (&sums)[kCount]) {
#pragma unroll
  for (int i = kStoreColumns / 2; i < kCount; ++i) sums[i - kStoreColumns / 2] = sums[i];
}

/// The engine reads through the asynchronous proxy. Every writer must call this before the barrier
/// that lets the store start.
MYGEMM_DEVICE void show_to_copy_engine() { cuda::ptx::fence_proxy_async(cuda::ptx::space_shared); }

/// Every patch counts as a group, stored or not, so that "all but the last" always includes the
/// buffer whose turn is next.
MYGEMM_DEVICE void count_patch(int lane) {
  if (lane == 0) cuda::ptx::cp_async_bulk_commit_group();
}

/// Lane 0 issues the engine's stores, so it alone can tell when they have read their buffer.
MYGEMM_DEVICE void wait_until_drained(int lane, bool both_buffers) {
  if (lane != 0) return;
  if (both_buffers) {
    cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<0>{});
  } else {
    cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<1>{});
  }
}

}  // namespace mygemm::hopper
