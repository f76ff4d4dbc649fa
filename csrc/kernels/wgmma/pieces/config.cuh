// A row of the pieces' variant table as compile-time constants, in the form that Pipeline takes.
#pragma once

#include <cstdint>

#include "kernels/pieces/spec.h"
#include "kernels/wgmma/pieces/setup.h"

namespace mygemm::wgmma {

template <int kIndex>
struct PieceConfig {
  static constexpr pieces::Scheme kScheme = pieces::kVariants[kIndex].scheme;
  static constexpr int kTileM = pieces::Variant::tile_m;
  static constexpr int kTileN = pieces::kVariants[kIndex].tile_n;
  static constexpr int kStages = pieces::kVariants[kIndex].stages;
  static constexpr int kSharedBytes = pieces::kVariants[kIndex].shared_bytes();
  static constexpr layout::PiecePlanes kPlanesA = pieces::kVariants[kIndex].planes_a();
  static constexpr layout::PiecePlanes kPlanesB = pieces::kVariants[kIndex].planes_b();
  static constexpr bool kRealigns = false;

  /// A job counts its K in steps of kTileK, each of which fills this many stages.
  static constexpr int kStagesPerStep = kTileK / layout::PiecePlanes::kDepth;

  // Two consumer warpgroups, then a third that holds the two producers and gives up its registers.
  static constexpr int kConsumersPerTile = 2;
  static constexpr int kProducerWarp = 4 * kConsumersPerTile;
  static constexpr int kThreads = (kConsumersPerTile + 1) * kWarpgroupSize;
  static constexpr int kProducerRegisters = 40;
  static constexpr int kConsumerRegisters = 232;
  static_assert(kTileM == kConsumersPerTile * kInstructionRows);

  using Sums = float[kTileN / 2];

  struct Stage {
    alignas(1024) unsigned char a[kPlanesA.bytes(kTileM)];
    alignas(1024) unsigned char b[kPlanesB.bytes(kTileN)];
  };

  struct Shared {
    Stage stages[kStages];
    std::uint64_t full[kStages];
    std::uint64_t empty[kStages];
  };
  static_assert(sizeof(Shared) == kSharedBytes);

  struct Arguments {
    PieceSetup setup;
  };
};

}  // namespace mygemm::wgmma
