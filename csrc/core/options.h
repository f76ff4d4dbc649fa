// What a caller may ask of the planner.
#pragma once

#include <cstdint>
#include <string_view>

namespace mygemm {

/// The least accuracy that an fp32 or complex64 product may have. The planner may exceed it.
enum class Precision : std::uint8_t {
  fp32,    ///< All 24 bits of every operand count.
  ieee,    ///< Fused multiply-adds on CUDA cores.
  fp16x3,  ///< About 22 bits.
  tf32,    ///< 11 bits.
};

/// The most scratch memory that one call takes.
inline constexpr std::int64_t kMaxScratchBytes = std::int64_t{1} << 30;
/// The most for float32 and complex64, of which nearly every large product takes some.
inline constexpr std::int64_t kMaxFloat32ScratchBytes = std::int64_t{1} << 28;

struct Options {
  Precision precision = Precision::fp32;
  /// A row of D must have the same bits whatever the other rows, the batch, the strides and the
  /// alignment are.
  bool batch_invariant = false;
  /// Empty, or the family, variant or plan name that the choice is confined to.
  std::string_view kernel;
  std::int64_t scratch_limit = kMaxScratchBytes;
  /// A plan that needs more gives way to one with the same bits that needs at most this or, failing
  /// that, as little as can be.
  std::int64_t scratch_at_hand = kMaxScratchBytes;
};

}  // namespace mygemm
