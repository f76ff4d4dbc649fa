// The way out for a row-major 16-bit D: round in registers, then move bytes.
#pragma once

#include <cstdint>

#include "kernels/hopper/row_copier.cuh"
#include "kernels/hopper/staging.cuh"
#include "kernels/hopper/warp_output.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

/// Aligned rows have a copy of this code to themselves: short and straight, so that the instruction
/// cache can prefetch it. That matters most to small products, which run it once.
template <class Config, bool kAligned>
struct NarrowStore {
  using Element = typename Config::Element;
  using Output = WarpOutput<Config>;

  const Output& output;

  MYGEMM_DEVICE void run(const typename Config::Sums& results) const {
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) {
      if (output.rows_from(output.row(i)) <= 0 || output.cols() <= 0) break;
      const int first_turn = i * Output::kPatchesAcross;
      const RowCopier copier = row_copier(output.row(i), first_turn);
#pragma unroll
      for (int j = 0; j < Output::kPatchesAcross; ++j) {
        if (j > 0 && j * kStoreColumns >= output.cols()) break;
        unsigned char* buffer = output.staging + after_turns(0, first_turn + j);
        if (kAligned) wait_until_drained(output.lane, output.may_be_out_of_turn(i, j));
        __syncwarp();
        stage_rows<Element>(buffer, results[i], j * kStoreColumns, Output::width(j), output.lane);
        // The tensor map's box is a full patch wide, and would spill into the next tile.
        const bool by_tma = kAligned && Output::width(j) == kStoreColumns;
        if (by_tma) show_to_copy_engine();
        __syncwarp();
        if (!by_tma) {
          if (!kAligned && j == 0) copier.store_heads();
          copier.store_chunks(j);
        } else if (output.lane == 0) {
          output.store_patch(output.job.col + j * kStoreColumns, output.row(i), buffer);
        }
        if (kAligned) count_patch(output.lane);
      }
      if (!kAligned) copier.store_tails();
    }
  }

 private:
  MYGEMM_DEVICE RowCopier row_copier(int row, int first_turn) const {
    const Epilogue<Element>& e = output.epilogue();
    // A fresh lane keeps one row block's addresses from being saved for the next.
    const int lane = ptx::fresh_lane();
    std::uint16_t* d = static_cast<std::uint16_t*>(e.d) +
                       e.d_strides.offset(output.job.output_entry, row, output.job.col);
    return {output.staging,        first_turn,    d,   static_cast<int>(e.d_strides.row),
            output.rows_from(row), output.cols(), lane};
  }
};

}  // namespace mygemm::hopper
