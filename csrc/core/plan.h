// The planner's answer: which kernel runs, how its work is divided, and what comes before it.
#pragma once

#include <cstdint>

namespace mygemm {

/// A caller knows `pieces` as part of "wgmma", and `mma_fp32` and `mma_outer` as part of "mma".
enum class Family : std::uint8_t {
  naive,
  tiled,
  tiny,
  gemv,
  wmma,
  mma,
  wgmma,
  pieces,
  mma_fp32,
  outer,
  mma_outer
};

/// Where the partial sums of a split K meet. Either way they are added in the order of K.
enum class Reduction : std::uint8_t {
  /// The kernel stores slice s of entry e as entry e * splits + s of a D in scratch memory, and the
  /// reduce kernel finishes the product.
  scratch,
  /// The slices of a tile form a cluster and read each other's shared memory.
  cluster,
};

/// The operand whose tile two neighbouring blocks load once and both receive.
enum class Multicast : std::uint8_t { none, a, b };

/// What a launcher needs beside the problem itself.
struct Schedule {
  int variant = 0;  ///< A row of the family's table.
  int splits = 1;   ///< Slices of K, as layout::k_slice cuts them.
  Reduction reduction = Reduction::scratch;
  Multicast multicast = Multicast::none;
  bool tail = false;  ///< A second launch does the last wave's part of D, in smaller tiles.

  constexpr bool reduces_in_scratch() const {
    return splits > 1 && reduction == Reduction::scratch;
  }
  constexpr bool reduces_in_cluster() const {
    return splits > 1 && reduction == Reduction::cluster;
  }
};

struct Plan {
  Family family = Family::naive;
  Schedule schedule;
  /// The kernel computes D' = B' * A'. The fields below describe that transposed problem.
  bool transpose = false;
  bool pack_a = false;  ///< A is first copied to an aligned layout in scratch memory.
  bool pack_b = false;
  /// The sums on and below the diagonal serve both halves of D.
  bool mirror = false;
  /// The problem is carried out in panels of this size, so that scratch memory stays bounded.
  std::int64_t panel_batch = 0;
  std::int64_t panel_m = 0;
  std::int64_t panel_n = 0;
  std::int64_t panel_k = 0;
  std::int64_t scratch_bytes = 0;
  double microseconds = 0;  ///< The cost model's estimate.
};

}  // namespace mygemm
