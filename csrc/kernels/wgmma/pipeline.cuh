// The ring of stages between the producers and the consumers, and the barriers that guard it.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "kernels/wgmma/config.cuh"
#include "ptx/cluster.cuh"

namespace mygemm::wgmma {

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

template <class Config>
struct Pipeline {
  using Position = Cursor<Config::kStages>;

  typename Config::Shared& shared;
  int blocks;           ///< That receive a stage's data: two with multicast, else one.
  int first_block = 0;  ///< The rank of the first of those two.

  /// Called by one warp. The block, or with multicast the cluster, must synchronise afterwards.
  MYGEMM_DEVICE void initialize(int lane) const {
    static_assert(Config::kStages <= kWarpSize);
    if (lane < Config::kStages) {
      // Full: B's producer, and A's or else each realigning warp. Empty: each multiplying warp.
      cuda::ptx::mbarrier_init(&shared.full[lane], Config::kRealigns ? 5 : 2);
      cuda::ptx::mbarrier_init(&shared.empty[lane], 4 * Config::kConsumersPerTile * blocks);
      if constexpr (Config::kRealigns) cuda::ptx::mbarrier_init(&shared.landed[lane], 1);
    }
    cuda::ptx::fence_mbarrier_init(cuda::ptx::sem_release, cuda::ptx::scope_cluster);
  }

  MYGEMM_DEVICE void wait_full(Position at) const { wait(shared.full[at.stage], at.lap); }
  MYGEMM_DEVICE void wait_landed(Position at) const { wait(shared.landed[at.stage], at.lap); }

  /// Waits for the previous lap's readers. A new barrier counts its "previous" phase as complete,
  /// so the first lap does not wait.
  MYGEMM_DEVICE void wait_empty(Position at) const { wait(shared.empty[at.stage], at.lap ^ 1); }

  /// Called by a whole warp whose multiplies have finished reading the stage. With multicast each
  /// producer writes into both blocks, so both must hear of it.
  MYGEMM_DEVICE void release(int stage, int lane) const {
    if (blocks == 1) {
      if (lane == 0) cuda::ptx::mbarrier_arrive(&shared.empty[stage]);
    } else if (lane < 2) {
      ptx::arrive_at_peer(&shared.empty[stage], first_block + lane);
    }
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

/// What every role of a block starts from.
template <class Config>
struct Block {
  const typename Config::Arguments& arguments;
  Pipeline<Config> pipeline;
  int cluster;
  int rank;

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

}  // namespace mygemm::wgmma
