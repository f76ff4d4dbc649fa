// A block's warps, its shared memory, and the pipeline of stages between producers and consumers.
#pragma once

#include <cstdint>
#include <cuda/ptx>
#include <type_traits>

#include "kernels/hopper/spec.h"
#include "kernels/launch.h"
#include "ptx/cluster.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

enum class Side : std::uint8_t { a, b, scales };

/// Named barriers. Consumer i has kTurnBarrier + i, if it takes turns, and kStoreBarrier + i.
inline constexpr int kStartBarrier = 1;
inline constexpr int kLoadBarrier = 2;
inline constexpr int kConsumerBarrier = 3;
inline constexpr int kRealignBarrier = 4;
inline constexpr int kTurnBarrier = 5;
inline constexpr int kStoreBarrier = 7;

/// A row of the table as compile-time constants. The defaults spell the tile out in a profile.
template <int kIndex, int kTileM = kVariants[kIndex].tile_m, int kTileN = kVariants[kIndex].tile_n>
struct TileConfig {
  static constexpr Variant kVariant = kVariants[kIndex];
  static constexpr Math kMath = kVariant.math;
  static constexpr int kM = kTileM;
  static constexpr int kN = kTileN;
  static constexpr int kOutputCols = kVariant.output_cols();
  static constexpr int kStages = kVariant.stages;
  static constexpr int kStepK = kVariant.step_k();
  static constexpr int kUnitSteps = kVariant.unit_k() / kStepK;
  static constexpr int kTermsOfA = kVariant.terms_of_a();
  static constexpr int kTermsOfB = kVariant.terms_of_b();
  static constexpr int kBlocksPerSm = kVariant.blocks_per_sm;
  static constexpr bool kPingPong = kVariant.style == Style::ping_pong;
  static constexpr bool kRealigns = kVariant.style == Style::realigning;
  static constexpr bool kFeedsA = kVariant.feeds_a();
  static constexpr bool kDecodes = kVariant.decodes();
  static constexpr int kWeightBits = kVariant.weight_bits();
  static constexpr int kWeightBytes = kVariant.weight_bytes();
  static constexpr bool kHasTerms = kVariant.has_terms();
  static constexpr bool kPromotes = kVariant.promotes();
  static constexpr bool kHasBlockScales = kVariant.has_block_scales();
  static constexpr int kColsPerScale = kVariant.cols_per_scale();
  static constexpr int kScalesOfB = kVariant.scales_of_b();
  static constexpr int kStageScales = kVariant.stage_scales();
  static constexpr bool kQuantizes = kVariant.quantizes();
  static constexpr bool kIsGrouped = kVariant.is_grouped();
  /// Its operands are K-major, so a cut in K may fall anywhere in a stage.
  static constexpr bool kTrims = kIsGrouped && kVariant.is_fp8();
  /// The weights are A, so it is N that is cut.
  static constexpr bool kCutsN = kIsGrouped && kDecodes;
  static constexpr bool kGathers = kVariant.grouping == Grouping::gather;
  static constexpr bool kIsFused = kVariant.is_fused();
  static constexpr int kKeptFactors = kVariant.kept_factors();
  static constexpr bool kReadsFactors = kVariant.form == Form::gate_backward;
  static constexpr bool kHasTargets = kVariant.form == Form::exponential;
  static constexpr bool kWarmsUp = !kHasTerms && !kIsGrouped;
  /// The consumers of one tile take turns at the Tensor Cores, a short sum at a time.
  static constexpr bool kAlternates = kHasTerms && !kPingPong;
  static constexpr bool kHasStaging = kVariant.staging_bytes() > 0;
  static constexpr bool kCanReduceInCluster = kVariant.can_reduce_in_cluster();

  static constexpr int kConsumersPerTile = kPingPong ? 1 : kVariant.consumers();
  /// A consumer's rows are this many instructions, one below the other.
  static constexpr int kRowBlocks = kM / kConsumersPerTile / kInstructionRows;
  static_assert(kM % kInstructionRows == 0 && kN % 16 == 0 && kN <= 256);

  /// A thread's part of the consumer's rows.
  using Sum = std::conditional_t<kMath == Math::int8, std::int32_t, float>;
  using Sums = Sum[kRowBlocks][kN / 2];

  // Warps in order: the consumers, the realigners, the two producers. When an even share of the
  // register file is too little for a consumer, the others give up theirs. Only whole warpgroups
  // can, so the producers then bring two idle warps. A grouped product has work for those: one
  // finds the jobs, and the other helps to gather A. The last that is not idle brings block scales.
  static constexpr bool kTradesRegisters =
      kVariant.consumers() == 2 &&
      (kRealigns || kPromotes || kRowBlocks * kN / 2 + (kDecodes ? 48 : 0) > 96);
  static constexpr int kConsumerWarps = 4 * kVariant.consumers();
  static constexpr int kProducerWarp = kConsumerWarps + (kRealigns ? 4 : 0);
  /// From kProducerWarp on, those that are not idle.
  static constexpr int kLoadingWarps = 2 + int{kIsGrouped} + int{kGathers} + int{kHasBlockScales};
  static constexpr int kGatherWarps = 2;
  static constexpr int kThreadsOfA = kGathers ? kGatherWarps * kWarpSize : 1;
  static constexpr int kProducerThreads = kThreadsOfA + 1 + (kHasBlockScales ? kWarpSize : 0);
  static constexpr int kThreads =
      (kProducerWarp + (kTradesRegisters ? 4 : kLoadingWarps)) * kWarpSize;
  // These add up to one SM's file.
  static constexpr int kProducerRegisters = kRowBlocks * kN > 256 && !kIsGrouped ? 24 : 40;
  static constexpr int kRealignerRegisters = 72;
  static constexpr int kConsumerRegisters = kRealigns ? 200 : (504 - kProducerRegisters) / 2;

  /// A block of a cluster adds up at most half of the tile's squares, a warp one in each round.
  static constexpr int kSumRounds =
      ceil_div(kM * kN / (kSquareSide * kSquareSide), 2 * kConsumerWarps);

  struct Stage {
    alignas(1024) unsigned char a[kVariant.a_stage_bytes()];
    alignas(1024) unsigned char b[kVariant.b_stage_bytes()];
  };

  /// How far a grouped product's jobs are found ahead of the slowest role.
  static constexpr int kQueuedJobs = 4;

  struct Shared {
    Stage stages[kStages];
    float scales[kHasBlockScales ? kStages : 1][larger(kStageScales, 2)];
    std::uint64_t full[kStages];    ///< The stage can be multiplied.
    std::uint64_t empty[kStages];   ///< Every block that it is multicast to has finished with it.
    std::uint64_t landed[kStages];  ///< A skewed tile of A waits to be realigned.
    std::uint64_t received[kSumRounds];  ///< That round's squares are in ClusterSum's inbox.
    std::uint64_t posted[kQueuedJobs];   ///< That place of `jobs` can be read.
    std::uint64_t retired[kQueuedJobs];  ///< Every role has finished with it.
    Job jobs[kQueuedJobs];

    /// It follows this structure, if there is any.
    MYGEMM_DEVICE unsigned char* staging(int warp) {
      return reinterpret_cast<unsigned char*>(this) + kStagingStart + warp * kStagingBytes;
    }
  };
  static constexpr int kStagingStart = kVariant.staging_start();
  static_assert(sizeof(Shared) <= kStagingStart);

  /// Of a consumer warp's warpgroup, within the tile.
  static MYGEMM_DEVICE int first_row(int warp) {
    return kConsumersPerTile == 1 ? 0 : warp / 4 * kRowBlocks * kInstructionRows;
  }
};

/// A place in the pipeline. Every role keeps its own and passes through the same sequence.
template <class Tile, int kLength = Tile::kStages>
struct Cursor {
  int stage = 0;
  std::uint32_t lap = 0;  ///< Odd or even; a barrier tells its phases apart by parity alone.

  MYGEMM_DEVICE void advance() {
    if (++stage == kLength) {
      stage = 0;
      lap ^= 1;
    }
  }

  MYGEMM_DEVICE void skip(int steps) {
    lap ^= (stage + steps) / kLength % 2;
    stage = (stage + steps) % kLength;
  }
};

/// An arrival after which the phase cannot end until `bytes` more have been copied.
MYGEMM_DEVICE void expect(std::uint64_t& barrier, std::uint32_t bytes) {
  cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_release, cuda::ptx::scope_cta,
                                       cuda::ptx::space_shared, &barrier, bytes);
}

/// Returns once the barrier's phase of that parity has ended.
MYGEMM_DEVICE void wait(std::uint64_t& barrier, std::uint32_t parity) {
  while (!cuda::ptx::mbarrier_try_wait_parity(&barrier, parity)) {
  }
}

template <class Tile>
class Pipeline {
 public:
  typename Tile::Shared& shared = ptx::shared_storage<typename Tile::Shared>();

  MYGEMM_DEVICE Pipeline(const JobList& jobs, int rank)
      : blocks_(jobs.blocks_per_slice()),
        first_block_(rank & -blocks_),
        in_cluster_(jobs.cluster_size > 1) {}

  /// The same for a whole warp's loop in which every instruction counts: see ptx::held.
  MYGEMM_DEVICE Pipeline held() const {
    void* const address = __cvta_shared_to_generic(ptx::held(ptx::shared_address(&shared)));
    return {*static_cast<typename Tile::Shared*>(address), *this};
  }

  /// Called by the consumers. Barriers can only be made one at a time, so each kind has its warp.
  MYGEMM_DEVICE void initialize(int warp) const {
    // Full: each producer, with the realigning warps in place of A's. Empty: each multiplying warp.
    if (warp == 0) initialize(shared.full, Tile::kRealigns ? 1 + 4 : Tile::kProducerThreads);
    if (warp == 1) initialize(shared.empty, 4 * Tile::kConsumersPerTile * blocks_);
    if (Tile::kRealigns && warp == 2) initialize(shared.landed, 1);
    if (Tile::kCanReduceInCluster && warp == 3) initialize(shared.received, 1);
    if (Tile::kIsGrouped && warp == 2) initialize(shared.posted, 1);
    if (Tile::kIsGrouped && warp == 3)
      initialize(shared.retired, Tile::kConsumerWarps * kWarpSize + Tile::kProducerThreads);
    if (warp < kInitializingWarps) ptx::barrier_arrive(kLoadBarrier, kLoadThreads);
  }

  /// Called by every warp, after it has made its barriers.
  MYGEMM_DEVICE void arrive_in_cluster() const {
    if (in_cluster_) cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed);
  }

  /// The producers' warps wait only for those that make the barriers which they use, and not for
  /// the whole block. With multicast, some of these are the other block's.
  MYGEMM_DEVICE void wait_until_loadable() const {
    // The warp that finds a group's jobs first reads the offsets, and so comes by another way.
    Tile::kIsGrouped ? ptx::barrier_sync_from_anywhere(kLoadBarrier, kLoadThreads)
                     : ptx::barrier_sync(kLoadBarrier, kLoadThreads);
    if (blocks_ > 1) cuda::ptx::barrier_cluster_wait();
  }

  /// A producer does not leave with its warp's arrival at the cluster's barrier still open.
  MYGEMM_DEVICE void finish_loading() const {
    if (in_cluster_ && blocks_ == 1) cuda::ptx::barrier_cluster_wait();
  }

  /// Called by every other warp, as late as it can. No block's barriers may be touched before.
  MYGEMM_DEVICE void wait_until_initialized() const {
    // The cluster's barrier would serve a lone block too, but as a __syncthreads in each role's
    // branch, which compute-sanitizer takes for a fault.
    if (in_cluster_) {
      cuda::ptx::barrier_cluster_wait();
    } else {
      ptx::barrier_sync_from_anywhere(kStartBarrier,
                                      Tile::kThreads - Tile::kLoadingWarps * kWarpSize);
    }
  }

  /// Called by one producer after its last load. The other block's consumers arrive on this block's
  /// barriers, so it must outlive them.
  MYGEMM_DEVICE void outlive_peer(Cursor<Tile> at) const {
    if (blocks_ == 1) return;
#pragma unroll 1
    for (int i = 0; i < Tile::kStages; ++i, at.advance()) wait_empty(at);
  }

  MYGEMM_DEVICE void wait_full(Cursor<Tile> at) const {
    wait(shared.full[at.stage], at.lap);
    // wgmma reads through the asynchronous proxy. The threads that gather do not wait for their
    // copies, so they cannot be the ones to fence them.
    if constexpr (Tile::kGathers) cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
  }

  MYGEMM_DEVICE void wait_landed(Cursor<Tile> at) const { wait(shared.landed[at.stage], at.lap); }

  /// Waits for the previous lap's readers. A new barrier counts its "previous" phase as complete,
  /// so the first lap does not wait.
  MYGEMM_DEVICE void wait_empty(Cursor<Tile> at) const { wait(shared.empty[at.stage], at.lap ^ 1); }

  /// Called by a whole warp whose multiplies have finished reading the stage. With multicast each
  /// producer writes into both blocks, so both must hear of it.
  MYGEMM_DEVICE void release(int stage, int lane, bool wanted = true) const {
    if constexpr (Tile::kDecodes) {  // These never multicast.
      if (wanted && lane == 0) cuda::ptx::mbarrier_arrive(&shared.empty[stage]);
      return;
    }
    ptx::arrive_at_peer(shared.empty, first_block_ + (lane & (blocks_ - 1)), stage,
                        wanted && lane < blocks_);
  }

 private:
  static constexpr int kInitializingWarps = Tile::kIsGrouped ? 4 : Tile::kRealigns ? 3 : 2;
  static constexpr int kLoadThreads = (kInitializingWarps + Tile::kLoadingWarps) * kWarpSize;

  MYGEMM_DEVICE Pipeline(typename Tile::Shared& memory, const Pipeline& other)
      : shared(memory),
        blocks_(other.blocks_),
        first_block_(other.first_block_),
        in_cluster_(other.in_cluster_) {}

  template <int kCount>
  static MYGEMM_DEVICE void initialize(std::uint64_t (&barriers)[kCount], int arrivals) {
    if (ptx::elect_one()) {
#pragma unroll
      for (std::uint64_t& barrier : barriers) cuda::ptx::mbarrier_init(&barrier, arrivals);
      // This is the release that the relaxed arrival after it lacks.
      cuda::ptx::fence_mbarrier_init(cuda::ptx::sem_release, cuda::ptx::scope_cluster);
    }
    __syncwarp();
  }

  int blocks_;       ///< That receive a stage's data: two with multicast, else one.
  int first_block_;  ///< The rank of the first of those.
  bool in_cluster_;  ///< Of more than this block.
};

/// A consumer warp's end of the pipeline.
template <class Tile>
struct Reader {
  static constexpr bool kTakesTurns = Tile::kPingPong || Tile::kAlternates;

  const Pipeline<Tile>& pipeline;
  int warp;
  Cursor<Tile> at{};

  MYGEMM_DEVICE void wait_for_turn() const {
    if (kTakesTurns) ptx::barrier_sync(kTurnBarrier + warp / 4, 2 * kWarpgroupSize);
  }

  /// A main loop calls this once it has issued the last instruction of its turn.
  MYGEMM_DEVICE void pass_turn() const {
    if (kTakesTurns) ptx::barrier_arrive(kTurnBarrier + 1 - warp / 4, 2 * kWarpgroupSize);
  }
};

}  // namespace mygemm::hopper
