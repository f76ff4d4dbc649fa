// The pipeline of stages between the producers and the consumers, and the barriers that guard it.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "kernels/hopper/config.cuh"
#include "ptx/cluster.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

/// A place in the ring. Every role keeps its own and passes through the same sequence.
template <int kStages>
struct Cursor {
  int stage = 0;
  std::uint32_t lap = 0;  ///< Odd or even; a barrier tells its phases apart by parity alone.

  MYGEMM_DEVICE void advance() {
    if (++stage == kStages) {
      stage = 0;
      lap ^= 1;
    }
  }

  MYGEMM_DEVICE void skip(int steps) {
    lap ^= (stage + steps) / kStages % 2;
    stage = (stage + steps) % kStages;
  }
};

/// Called by a whole warp, before or in Pipeline::start_initializing.
template <int kCount>
MYGEMM_DEVICE void initialize(std::uint64_t (&barriers)[kCount], int arrivals) {
  if (!ptx::elect_one()) return;
#pragma unroll
  for (std::uint64_t& barrier : barriers) cuda::ptx::mbarrier_init(&barrier, arrivals);
  // This is the release that the relaxed arrival after it lacks.
  cuda::ptx::fence_mbarrier_init(cuda::ptx::sem_release, cuda::ptx::scope_cluster);
}

template <class Config>
struct Pipeline {
  using Position = Cursor<Config::kStages>;

  typename Config::Shared& shared;
  int blocks;       ///< That receive a stage's data: two with multicast, else one.
  int first_block;  ///< The rank of the first of those.
  bool in_cluster;  ///< Of more than this block.

  /// Called by every warp. Barriers can only be made one at a time, so each kind has its own warp.
  MYGEMM_DEVICE void start_initializing(int warp) const {
    // Full: B's producer, and A's or else each realigning warp. Empty: each multiplying warp.
    if (warp == 0) initialize(shared.full, Config::kRealigns ? 5 : 2);
    if (warp == 1) initialize(shared.empty, 4 * Config::kConsumersPerTile * blocks);
    if constexpr (Config::kRealigns) {
      if (warp == 2) initialize(shared.landed, 1);
    }
    if (in_cluster) cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed);
  }

  /// Called by every warp, as late as it can. Neither this block's barriers nor, with multicast,
  /// the other's may be touched before.
  MYGEMM_DEVICE void wait_until_initialized() const {
    // The cluster's barrier would serve a lone block too, but as a __syncthreads in each role's
    // branch, which compute-sanitizer takes for a fault.
    if (in_cluster) {
      cuda::ptx::barrier_cluster_wait();
    } else {
      ptx::barrier_sync_from_anywhere(kStartBarrier, Config::kThreads);
    }
  }

  /// Called by one producer after its last load. The other block's consumers arrive on this block's
  /// barriers, so it must outlive them.
  MYGEMM_DEVICE void outlive_peer(Position at) const {
    if (blocks == 1) return;
#pragma unroll 1
    for (int i = 0; i < Config::kStages; ++i, at.advance()) wait_empty(at);
  }

  MYGEMM_DEVICE void wait_full(Position at) const { wait(shared.full[at.stage], at.lap); }
  MYGEMM_DEVICE void wait_landed(Position at) const { wait(shared.landed[at.stage], at.lap); }

  /// Waits for the previous lap's readers. A new barrier counts its "previous" phase as complete,
  /// so the first lap does not wait.
  MYGEMM_DEVICE void wait_empty(Position at) const { wait(shared.empty[at.stage], at.lap ^ 1); }

  /// Called by a whole warp whose multiplies have finished reading the stage. With multicast each
  /// producer writes into both blocks, so both must hear of it.
  MYGEMM_DEVICE void release(int stage, int lane, bool wanted = true) const {
    ptx::arrive_at_peer(shared.empty, first_block + (lane & (blocks - 1)), stage,
                        wanted && lane < blocks);
  }

  /// A producer's arrival: the phase cannot end until `bytes` more have been copied.
  static MYGEMM_DEVICE void expect(std::uint64_t& barrier, std::uint32_t bytes) {
    cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_release, cuda::ptx::scope_cta,
                                         cuda::ptx::space_shared, &barrier, bytes);
  }

 private:
  static MYGEMM_DEVICE void wait(std::uint64_t& barrier, std::uint32_t parity) {
    while (!cuda::ptx::mbarrier_try_wait_parity(&barrier, parity)) {
    }
  }
};

/// The shuffle shows the compiler that the index is the same across the warp.
MYGEMM_DEVICE int uniform_warp_index() {
  return __shfl_sync(0xFFFFFFFF, static_cast<int>(threadIdx.x) / kWarpSize, 0);
}

/// What every role of a block starts from.
template <class Config>
struct Block {
  const typename Config::Arguments& arguments;
  Pipeline<Config> pipeline;
  int cluster;  ///< Counted from JobList::first, so also the index of its first job.
  int rank;

  static MYGEMM_DEVICE Block of(const typename Config::Arguments& arguments) {
    const JobList& jobs = arguments.setup.jobs;
    const auto [cluster, rank] = jobs.blocks_per_cluster.divide(static_cast<int>(blockIdx.x));
    const int blocks = jobs.blocks_per_slice();
    return {arguments,
            {ptx::shared_storage<typename Config::Shared>(), blocks, rank & -blocks,
             jobs.cluster_size > 1},
            jobs.first + cluster,
            rank};
  }

  /// Unsigned, because the index after the last job may pass 2^31.
  MYGEMM_DEVICE bool has_job(unsigned index) const {
    return index < static_cast<unsigned>(arguments.setup.jobs.count);
  }
  MYGEMM_DEVICE unsigned next(unsigned index) const {
    return index + arguments.setup.jobs.clusters;
  }
  MYGEMM_DEVICE Job job(unsigned index) const {
    return arguments.setup.jobs.job(static_cast<int>(index), rank, Config::kTileM, Config::kTileN);
  }
};

}  // namespace mygemm::hopper
