// The way out for a column-major 16-bit D, which is what a transposed product has.
//
// A warp's 16 rows are only 32 bytes of each column, so the warpgroup fills its patches together.
// Of 64 rows by 64 columns, warp w stages and stores the 16 columns from 16 * w on: 16 lines of 128
// bytes, just as a row-major patch is.
#pragma once

#include <cstdint>

#include "kernels/hopper/staging.cuh"
#include "kernels/hopper/warp_output.cuh"
#include "ptx/stmatrix.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

template <class Config>
struct TransposedStore {
  using Output = WarpOutput<Config>;
  static_assert(kInstructionRows == kStoreColumns);

  const Output& output;
  int warp;

  MYGEMM_DEVICE void run(const typename Config::Sums& results) const {
    const int member = warp % 4;
    const int lane = output.lane;
    // Transposed, the four matrices of a 16 x 16 block are the upper left, upper right, lower left
    // and lower right ones. This is the line that the lane names, in warp 0's staging memory.
    unsigned char* line = output.staging - member * kStagingBytes +
                          staged_offset(lane / 16 * 8 + lane % 8, member * kWarpRows + (lane & 8));
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) {
      const int row = output.row(i) - member * kWarpRows;
      if (output.rows_from(row) <= 0) break;
#pragma unroll
      for (int j = 0; j < Output::kPatchesAcross; ++j) {
        if (j * kStoreColumns >= output.cols()) break;
        const int buffer = after_turns(0, i * Output::kPatchesAcross + j);
        wait_until_drained(lane, output.may_be_out_of_turn(i, j));
        wait_for_warpgroup();
#pragma unroll
        for (int owner = 0; owner < Output::width(j) / 16; ++owner) {
          std::uint32_t pairs[4];
          round_block<typename Config::Element>(pairs, results[i], j * kStoreColumns + owner * 16);
          ptx::stmatrix_transposed(line + owner * kStagingBytes + buffer, pairs);
        }
        show_to_copy_engine();
        wait_for_warpgroup();
        const int col = j * kStoreColumns + member * 16;
        if (lane == 0 && col < output.cols()) {
          output.store_patch(row, output.job.col + col, output.staging + buffer);
        }
        count_patch(lane);
      }
    }
  }

 private:
  MYGEMM_DEVICE void wait_for_warpgroup() const {
    ptx::barrier_sync(kStoreBarrier + warp / 4, kWarpgroupSize);
  }
};

}  // namespace mygemm::hopper
