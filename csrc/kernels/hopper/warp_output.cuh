// The part of D that one consumer warp holds.
//
// Of each instruction's 64 rows a warp has 16. Of each eight columns j, lane l has the pair that
// starts at column 2 * (l % 4): in sums[4j] and sums[4j + 1] for row l / 4, and in sums[4j + 2] and
// sums[4j + 3] for the row eight below. Stored from there, a warp would write 16 bytes to each of
// eight rows. So results go through shared memory, a patch of 16 x 64 at a time, and leave in rows.
#pragma once

#include "kernels/hopper/config.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/prefetch.cuh"
#include "ptx/tma.cuh"

namespace mygemm::hopper {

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

  /// A new tile, or a row block after one that skipped patches, may not find it its buffer's turn.
  MYGEMM_DEVICE bool may_be_out_of_turn(int i, int j) const {
    return j == 0 && (i == 0 || cols() < Config::kTileN);
  }

  /// For lane 0 alone. The origin is in D's own order: along a line of memory, and then the line.
  MYGEMM_DEVICE void store_patch(int along_line, int line, const void* patch) const {
    ptx::store_box(arguments.setup.map_d, {along_line, line, job.output_entry}, patch,
                   arguments.setup.d_outgrows_l2 ? ptx::Reuse::once : ptx::Reuse::often);
  }

  /// Called before the main loop, which then hides the time that a whole C takes to arrive.
  MYGEMM_DEVICE void prefetch_c() const {
    const Epilogue<Element>& e = epilogue();
    const Addend addend = arguments.setup.addend;
    if ((addend != Addend::in_pairs && addend != Addend::any) || e.c_strides.col != 1) return;
    ptx::wait_for_previous_kernel();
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

}  // namespace mygemm::hopper
