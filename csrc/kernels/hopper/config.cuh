// A row of the variant table as compile-time constants, and the shared memory that it implies.
#pragma once

#include <cstdint>

#include "kernels/epilogue/epilogue.cuh"
#include "kernels/hopper/setup.h"
#include "kernels/hopper/spec.h"
#include "kernels/launch.h"

namespace mygemm::hopper {

/// Named barriers. Consumer i has kTurnBarrier + i, if it plays ping-pong, and kStoreBarrier + i.
inline constexpr int kStartBarrier = 0;
inline constexpr int kConsumerBarrier = 1;
inline constexpr int kRealignBarrier = 2;
inline constexpr int kTurnBarrier = 3;
inline constexpr int kStoreBarrier = 5;

template <class ElementType, int kIndex>
struct Config {
  using Element = ElementType;

  static constexpr int kTileM = kVariants[kIndex].tile_m;
  static constexpr int kTileN = kVariants[kIndex].tile_n;
  static constexpr int kStages = kVariants[kIndex].stages;
  static constexpr int kConsumers = kVariants[kIndex].consumers;
  static constexpr int kBlocksPerSm = kVariants[kIndex].blocks_per_sm;
  static constexpr int kAStageBytes = kVariants[kIndex].a_stage_bytes();
  static constexpr int kBStageBytes = kVariants[kIndex].b_stage_bytes();
  static constexpr int kSharedBytes = kVariants[kIndex].shared_bytes();
  static constexpr bool kPingPong = kVariants[kIndex].style == Style::ping_pong;
  static constexpr bool kRealigns = kVariants[kIndex].style == Style::realigning;
  static constexpr bool kCanReduceInCluster = kVariants[kIndex].can_reduce_in_cluster();

  static constexpr int kConsumersPerTile = kPingPong ? 1 : kConsumers;
  static constexpr int kConsumerRows = kTileM / kConsumersPerTile;
  /// A consumer's rows are this many instructions, one below the other.
  static constexpr int kRowBlocks = kConsumerRows / kInstructionRows;
  static_assert(kConsumerRows % kInstructionRows == 0 && kTileN % 16 == 0 && kTileN <= 256);
  static_assert(!kPingPong || kConsumers == 2);
  static_assert(!kRealigns || kTileM == layout::SkewedTile::kExtent);

  /// One instruction's sums must fit the registers that a thread has at launch, before any trade.
  static constexpr int kInstructionCols = kRealigns && kTileN > 192 ? kTileN / 2 : kTileN;

  /// A thread's part of the consumer's rows.
  using Sums = float[kRowBlocks][kTileN / 2];

  // Warps in order: the consumers, the realigners, the two producers. When an even share of the
  // register file is too little for a consumer, the others give up theirs. Only whole warpgroups
  // can, so the producers then bring two idle warps.
  static constexpr bool kTradesRegisters = kRealigns || kRowBlocks * kTileN / 2 > 96;
  static constexpr int kConsumerWarps = 4 * kConsumers;
  static constexpr int kProducerWarp = kConsumerWarps + (kRealigns ? 4 : 0);
  static constexpr int kThreads = (kProducerWarp + (kTradesRegisters ? 4 : 2)) * kWarpSize;
  static constexpr int kProducerRegisters = kRealigns ? 40 : 24;
  static constexpr int kRealignerRegisters = 72;
  static constexpr int kConsumerRegisters = kRealigns ? 200 : 240;
  static_assert(!kTradesRegisters || (kConsumers == 2 && kBlocksPerSm == 1),
                "the three register counts above add up to one SM's file for two consumers");

  /// A block of a cluster adds up at most half of the tile's squares, a warp one in each round.
  static constexpr int kSumRounds =
      ceil_div(kTileM * kTileN / (kSquareSide * kSquareSide), 2 * kConsumerWarps);

  struct Stage {
    alignas(1024) unsigned char a[kAStageBytes];
    alignas(1024) unsigned char b[kBStageBytes];
  };

  struct Shared {
    Stage stages[kStages];
    alignas(1024) unsigned char staging[kConsumerWarps][kStagingBytes];
    std::uint64_t full[kStages];    ///< The stage can be multiplied.
    std::uint64_t empty[kStages];   ///< Every block that it is multicast to has finished with it.
    std::uint64_t landed[kStages];  ///< A skewed tile of A waits to be realigned.
    std::uint64_t received[kSumRounds];  ///< That round's squares are in ClusterSum's inbox.
  };
  static_assert(sizeof(Shared) == kSharedBytes);

  struct Arguments {
    CUtensorMap maps_a[kRealigns ? layout::SkewedTile::kPhases : 1];
    Setup setup;
    Epilogue<Element> epilogue;
  };
};

}  // namespace mygemm::hopper
