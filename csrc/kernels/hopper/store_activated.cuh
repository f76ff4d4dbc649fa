// The way out for a ping-pong tile with an activation, if its rows are aligned.
//
// Ping-pong hides an epilogue only while it is shorter than a main loop, and most of a plain one is
// spent waiting for TMA. So here the activation fills those waits, a patch at a time.
// The patches share one copy of the code, the sums moving up after each: unrolled, it would run at
// the pace at which instructions can be fetched.
#pragma once

#include "kernels/hopper/staging.cuh"
#include "kernels/hopper/warp_output.cuh"

namespace mygemm::hopper {

template <class Config>
MYGEMM_DEVICE void activate_and_store(typename Config::Sums& sums,
                                      const WarpOutput<Config>& output) {
  constexpr int kPatchSums = kStoreColumns / 2;
  constexpr int kGroup = 16;  // More at once would not fit the registers.
  int turn = 0;
#pragma unroll
  for (int i = 0; i < Config::kRowBlocks; ++i) {
    if (output.rows_from(output.row(i)) <= 0) break;
#pragma unroll 1
    for (int col = 0; col < output.cols(); col += kStoreColumns, ++turn) {
#pragma unroll
      for (int j = 0; j < kPatchSums; j += kGroup) {
        activate(output.epilogue().activation, reinterpret_cast<float(&)[kGroup]>(sums[i][j]));
      }
      unsigned char* buffer = output.staging + after_turns(0, turn);
      wait_until_drained(output.lane, /*both_buffers=*/turn == 0);
      __syncwarp();
      stage_rows<typename Config::Element>(buffer, sums[i], 0, kStoreColumns, output.lane);
      show_to_copy_engine();
      __syncwarp();
      if (output.lane == 0) output.store_patch(output.job.col + col, output.row(i), buffer);
      count_patch(output.lane);
      drop_patch(sums[i]);
    }
  }
}

}  // namespace mygemm::hopper
