// The realigners: a warpgroup that turns each skewed tile of A, in place, into one that wgmma
// reads.
#pragma once

#include <cuda/ptx>

#include "kernels/common/chunk.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "layout/skewed_tile.h"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

template <class Config>
MYGEMM_DEVICE void realign(const Block<Config>& block, int thread) {
  using layout::SkewedTile;
  static_assert(SkewedTile::kRuns == kWarpgroupSize, "a thread moves one run");
  const Setup& setup = block.arguments.setup;
  const Pipeline<Config>& pipeline = block.pipeline;
  const SkewedTile::Run run = SkewedTile{setup.a.major}.run(thread);
  const int skew = setup.skew_bytes[run.phase];

  typename Pipeline<Config>::Position at;
  for (unsigned index = block.cluster; block.has_job(index); index = block.next(index)) {
    for (int steps = block.job(index).steps; steps > 0; --steps, at.advance()) {
      unsigned char* tile = pipeline.shared.stages[at.stage].a;
      pipeline.wait_landed(at);
      Chunk chunks[SkewedTile::kRunChunks + 1];
#pragma unroll
      for (int i = 0; i <= SkewedTile::kRunChunks; ++i) {
        chunks[i] = load_chunk(tile + run.source + i * kVectorBytes);
      }
      // A run's new place overlaps other runs' old ones.
      ptx::barrier_sync(kRealignBarrier, kWarpgroupSize);
#pragma unroll
      for (int i = 0; i < SkewedTile::kRunChunks; ++i) {
        store_chunk(tile + layout::swizzled_128(run.line, i),
                    shifted_chunk(chunks[i], chunks[i + 1], skew));
      }
      // wgmma reads through the asynchronous proxy, which ordinary stores reach only by this fence.
      cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
      __syncwarp();
      if (thread % kWarpSize == 0) cuda::ptx::mbarrier_arrive(&pipeline.shared.full[at.stage]);
    }
  }
}

}  // namespace mygemm::hopper
