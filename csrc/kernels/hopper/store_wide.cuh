// The epilogue for everything else: an fp32 or odd column-major D, and slices that meet in scratch
// memory. Sums pass through shared memory as fp32, and the common epilogue finishes them.
#pragma once

#include "kernels/hopper/quad_writer.cuh"
#include "kernels/hopper/staging.cuh"
#include "kernels/hopper/warp_output.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

template <class Config>
struct WideStore {
  using Output = WarpOutput<Config>;

  const Output& output;

  /// The writer is long, so all of a row block's patches share one copy of it.
  MYGEMM_DEVICE void run(typename Config::Sums& sums) const {
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) {
      if (output.rows_from(output.row(i)) <= 0) break;
#pragma unroll 1
      for (int col = 0; col < output.cols(); col += kStoreColumns) {
        stage(sums[i]);
        drop_patch(sums[i]);
        __syncwarp();
        with_quad_writer(output, [&](auto write) {
#pragma unroll 1
          for (int pass = 0; pass < kPasses; ++pass) {
            const Place place = place_of(pass);
            write(*reinterpret_cast<const Quad*>(output.staging + place.offset()),
                  output.tile_row + i * kInstructionRows + place.row, col + place.col);
          }
        });
        __syncwarp();
      }
    }
  }

 private:
  static constexpr int kQuadsAcross = (Config::kTileN <= 32 ? Config::kTileN : kStoreColumns) / 4;
  static constexpr int kPasses = kWarpRows * kQuadsAcross / kWarpSize;
  static_assert(kWarpRows * kStoreColumns * sizeof(float) == kStagingBytes);

  /// Within a patch.
  struct Place {
    int row;
    int col;

    /// The swizzle is free of bank conflicts for the accumulators' pairs (four rows of 32 bytes at
    /// a time), and for quads read along a row or down a column.
    MYGEMM_DEVICE int offset() const {
      const int quad = (col >> 2) ^ ((row & 3) << 1 | (row >> 2 & 1));
      return (row * kStoreColumns + quad * 4 + (col & 3)) * static_cast<int>(sizeof(float));
    }
  };

  /// Neighbouring lanes take quads that are neighbours in D, whichever way D is laid out.
  MYGEMM_DEVICE Place place_of(int pass) const {
    const int index = pass * kWarpSize + output.lane;
    if (output.epilogue().d_strides.col == 1) {
      return {index / kQuadsAcross, index % kQuadsAcross * 4};
    }
    return {index % kWarpRows, index / kWarpRows * 4};
  }

  MYGEMM_DEVICE void stage(const float (&sums)[Config::kTileN / 2]) const {
    // A fresh lane keeps one patch's addresses from being saved for the next.
    const int lane = ptx::fresh_lane();
#pragma unroll
    for (int col = 0; col < Output::width(0); col += 8) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int first = col / 2 + 2 * half;
        const Place place{lane / 4 + 8 * half, col + lane % 4 * 2};
        *reinterpret_cast<float2*>(output.staging + place.offset()) = {sums[first],
                                                                       sums[first + 1]};
      }
    }
  }
};

}  // namespace mygemm::hopper
