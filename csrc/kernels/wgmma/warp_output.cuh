// The part of D that one consumer warp holds.
//
// Of each instruction's 64 rows a warp has 16. Of each eight columns j, lane l has the pair that
// starts at column 2 * (l % 4): in sums[4j] and sums[4j + 1] for row l / 4, and in sums[4j + 2] and
// sums[4j + 3] for the row eight below. Stored from there, a warp would write 16 bytes to each of
// eight rows. So results go through shared memory, a patch of 16 x 64 at a time, and leave in rows.
#pragma once

#include "kernels/wgmma/config.cuh"
#include "ptx/prefetch.cuh"

namespace mygemm::wgmma {

template <class Config>
struct WarpOutput {
  using Element = typename Config::Element;
  static constexpr int kPatchesAcross = ceil_div(Config::kTileN, kStoreColumns);

  const typename Config::Arguments& arguments;
  unsigned char* staging;
  const Job& job;
  int tile_row;  ///< The warp's first row within the tile.
  int lane;

  /// Of patch column j; only the last can be narrower than kStoreColumns.
  static MYGEMM_DEVICE constexpr int width(int j) {
    return smaller(Config::kTileN - j * kStoreColumns, kStoreColumns);
  }

  MYGEMM_DEVICE const Epilogue<Element>& epilogue() const { return arguments.epilogue; }

  /// The first row, in D, of the warp's part of row block i.
  MYGEMM_DEVICE int row(int i) const { return job.row + tile_row + i * kInstructionRows; }

  /// How many rows from `first` on, and how many of the tile's columns, lie in D. May be negative.
  MYGEMM_DEVICE int rows_from(int first) const { return static_cast<int>(epilogue().m) - first; }
  MYGEMM_DEVICE int cols() const {
    return smaller(static_cast<int>(epilogue().n) - job.col, Config::kTileN);
  }

  /// Called before the main loop, which then hides the time that C takes to arrive.
  MYGEMM_DEVICE void prefetch_c() const {
    const Epilogue<Element>& e = epilogue();
    if (e.c == nullptr || e.c_strides.col != 1) return;
    const int element_bytes = e.wide_c ? 4 : 2;
    constexpr int kLineBytes = 128;
#pragma unroll 1
    for (int i = 0; i < Config::kRowBlocks; ++i) {
      if (lane % kWarpRows >= rows_from(row(i))) return;
      const char* first =
          static_cast<const char*>(e.c) +
          e.c_strides.offset(job.entry, row(i) + lane % kWarpRows, job.col) * element_bytes;
#pragma unroll 1
      for (int byte = lane / kWarpRows * kLineBytes; byte < cols() * element_bytes;
           byte += 2 * kLineBytes) {
        ptx::prefetch_to_l1(first + byte);
      }
    }
  }
};

}  // namespace mygemm::wgmma
