// The epilogue for everything else: an fp32 or column-major D, and the slices of a split K. Sums
// pass through shared memory as fp32, and the common epilogue finishes them.
#pragma once

#include <cuda/ptx>

#include "kernels/wgmma/quad_writer.cuh"
#include "kernels/wgmma/warp_output.cuh"
#include "ptx/cluster.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::wgmma {

template <class Config>
struct WideStore {
  using Output = WarpOutput<Config>;

  const Output& output;

  /// The writer is long, so all of a row block's patches share one copy of it: the sums move up a
  /// patch after each.
  MYGEMM_DEVICE void run(typename Config::Sums& sums) const {
    constexpr int kPatchSums = kStoreColumns / 2;
    const QuadWriter<Config> writer(output);
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) {
      if (output.rows_from(output.row(i)) <= 0) break;
#pragma unroll 1
      for (int col = 0; col < output.cols(); col += kStoreColumns) {
        stage(output.staging, sums[i], 0);
#pragma unroll
        for (int j = kPatchSums; j < Config::kTileN / 2; ++j) sums[i][j - kPatchSums] = sums[i][j];
        __syncwarp();
#pragma unroll 1
        for (int pass = 0; pass < kPasses; ++pass) {
          const Place place = place_of(pass);
          const Quad quad = *reinterpret_cast<const Quad*>(output.staging + place.offset());
          writer.write(quad, output.tile_row + i * kInstructionRows + place.row, col + place.col);
        }
        __syncwarp();
      }
    }
  }

  /// Blocks of the cluster hold one slice of the tile each. All lay theirs out in shared memory;
  /// then every warp of the cluster adds up a share of the tile, in the order of the slices.
  MYGEMM_DEVICE void reduce_in_cluster(const typename Config::Sums& sums,
                                       typename Config::Shared& shared, int rank, int warp) const {
    // The ring is free, since this block does one job only, once the other consumer is done too.
    static_assert(Config::kTileM / kWarpRows * Output::kPatchesAcross * kStagingBytes <=
                  sizeof(shared.stages));
    unsigned char* patches = reinterpret_cast<unsigned char*>(shared.stages);
    ptx::barrier_sync(kConsumerBarrier, Config::kConsumerWarps * kWarpSize);
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) {
      if (output.rows_from(output.row(i)) <= 0) break;
      const int down = (output.tile_row + i * kInstructionRows) / kWarpRows;
#pragma unroll
      for (int j = 0; j < Output::kPatchesAcross; ++j) {
        stage(patches + (down * Output::kPatchesAcross + j) * kStagingBytes, sums[i], j);
      }
    }
    // The other roles count as arrived once they exit, which they do without waiting for us.
    ptx::share_shared_memory_with_cluster();

    const QuadWriter<Config> writer(output);
    const JobList& jobs = output.arguments.setup.jobs;
    const int splits = jobs.splits;
    const int first_peer = rank - jobs.slice_of(rank) * jobs.blocks_per_slice();
    const int first_pass = warp * splits + jobs.slice_of(rank);
    const int rows = smaller(output.rows_from(output.job.row), Config::kTileM);
    const int passes = ceil_div(rows, kWarpRows) * Output::kPatchesAcross * kPasses;
    const int stride = Config::kConsumerWarps * splits;
    const auto load = [&](Slices& slices, int pass) {
      const unsigned char* local =
          patches + pass / kPasses * kStagingBytes + place_of(pass % kPasses).offset();
#pragma unroll
      for (int slice = 0; slice < kMaxClusterSize; ++slice) {
        if (slice < splits && pass < passes)
          ptx::load_from_peer(slices[slice].values, local,
                              first_peer + slice * jobs.blocks_per_slice());
      }
    };
    // A pass's loads are in flight while the pass before it is stored.
    Slices slices = {};
    load(slices, first_pass);
#pragma unroll 1
    for (int pass = first_pass; pass < passes; pass += stride) {
      const Quad total = sum_of(slices);
      load(slices, pass + stride);
      const int patch = pass / kPasses;
      const Place place = place_of(pass % kPasses);
      writer.write(total, patch / Output::kPatchesAcross * kWarpRows + place.row,
                   patch % Output::kPatchesAcross * kStoreColumns + place.col);
    }
    // No block may exit while another still reads its shared memory. The loads above have
    // returned, as their values were used, so the arrival need not order anything.
    cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed);
    cuda::ptx::barrier_cluster_wait();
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

  MYGEMM_DEVICE void stage(unsigned char* patch, const float (&sums)[Config::kTileN / 2],
                           int j) const {
    const int lane =
        ptx::fresh_lane();  // Keeps one patch's addresses from being saved for the next.
#pragma unroll
    for (int col = 0; col < kStoreColumns; col += 8) {
      if (col >= Output::width(j)) break;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int first = (j * kStoreColumns + col) / 2 + 2 * half;
        const Place place{lane / 4 + 8 * half, col + lane % 4 * 2};
        *reinterpret_cast<float2*>(patch + place.offset()) = {sums[first], sums[first + 1]};
      }
    }
  }

  using Slices = Quad[kMaxClusterSize];

  static MYGEMM_DEVICE Quad sum_of(const Slices& slices) {
    Quad total = slices[0];
#pragma unroll
    for (int slice = 1; slice < kMaxClusterSize; ++slice) {
#pragma unroll
      for (int i = 0; i < 4; ++i) total[i] += slices[slice][i];
    }
    return total;
  }
};

}  // namespace mygemm::wgmma
