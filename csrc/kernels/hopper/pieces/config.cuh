// A row of the pieces' variant table as compile-time constants, in the form that Pipeline takes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/hopper/pieces/setup.h"
#include "kernels/prepare/split_fp32/spec.h"
#include "kernels/scaled/epilogue.cuh"

namespace mygemm::hopper {

template <int kIndex>
struct PieceConfig {
  static constexpr split_fp32::Variant kVariant = split_fp32::kVariants[kIndex];
  static constexpr split_fp32::Scheme kScheme = kVariant.scheme;
  static constexpr bool kIs8Bit = split_fp32::is_8_bit(kScheme);
  static constexpr int kTileM = kVariant.tile_m;
  static constexpr int kTileN = kVariant.tile_n;
  static constexpr int kStages = kVariant.stages;
  static constexpr int kStagesPerStep = kVariant.stages_per_step();
  static constexpr int kBlocksPerSm = kVariant.blocks_per_sm();
  static constexpr int kSharedBytes = kVariant.shared_bytes();
  static constexpr layout::TermPlanes kPlanesA = kVariant.planes_a();
  static constexpr layout::TermPlanes kPlanesB = kVariant.planes_b();
  static constexpr bool kRealigns = false;

  // The consumer warpgroups, then the two producers. Two consumers need the producers' registers,
  // which only a whole warpgroup can give up.
  static constexpr int kConsumersPerTile = kVariant.consumers();
  static constexpr bool kTradesRegisters = kConsumersPerTile == 2;
  static constexpr int kProducerWarp = 4 * kConsumersPerTile;
  static constexpr int kThreads = (kProducerWarp + (kTradesRegisters ? 4 : 2)) * kWarpSize;
  static constexpr int kProducerRegisters = 40;
  static constexpr int kConsumerRegisters = 232;

  using Sum = std::conditional_t<kScheme == split_fp32::Scheme::int8, std::uint32_t, float>;
  using Sums = Sum[kTileN / 2];

  struct Stage {
    alignas(1024) unsigned char a[kPlanesA.bytes(kTileM)];
    alignas(1024) unsigned char b[kPlanesB.bytes(kTileN)];
  };

  struct Ring {
    Stage stages[kStages];
    std::uint64_t full[kStages];
    std::uint64_t empty[kStages];
  };
  struct RingAndStaging : Ring {
    alignas(1024) unsigned char staging[kProducerWarp][kStagingBytes];
  };
  using Shared = std::conditional_t<kVariant.has_staging(), RingAndStaging, Ring>;
  static_assert(sizeof(Shared) == kSharedBytes);

  struct PairArguments {
    PieceSetup setup;
    PairOutput output;
  };
  struct ByteArguments {
    PieceSetup setup;
    ByteOutput output;
    scaled::Epilogue epilogue;
  };
  using Arguments = std::conditional_t<kIs8Bit, ByteArguments, PairArguments>;

  /// Whether the repair step does the whole product. Ask only after the previous kernel has ended.
  static MYGEMM_DEVICE bool stands_down(const PieceSetup& setup) {
    return split_fp32::keeps_ledger(kScheme) &&
           (setup.a.packed.has_too_many() | setup.b.packed.has_too_many());
  }
};

}  // namespace mygemm::hopper
