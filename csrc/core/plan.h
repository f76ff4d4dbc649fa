// The planner's answer: how the operands are prepared, which kernel runs and how its work is
// divided, and how the result is finished. The runtime decides nothing.
#pragma once

#include <cstdint>
#include <optional>

namespace mygemm {

/// A caller knows `mma_fp32`, `mma_outer` and `mma_direct` as part of "mma".
enum class Family : std::uint8_t {
  naive,
  tiled,
  tiny,
  gemv,
  wmma,
  mma,
  wgmma,
  mma_fp32,
  outer,
  mma_outer,
  mma_direct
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

/// The rectangle of D that the last wave of tiles would cover. A second launch does it in smaller
/// tiles, which fill the GPU. No sum changes its order.
struct Tail {
  int jobs = 0;  ///< That the first launch leaves; 0 if D has no such rectangle.
  int row = 0;
  int col = 0;
  int m = 0;
  int n = 0;
  int variant = 0;
  Multicast multicast = Multicast::none;
};

/// What a launcher needs beside the problem itself.
struct Schedule {
  int variant = 0;  ///< A row of the family's table.
  int splits = 1;   ///< Slices of K, as layout::k_slice cuts them.
  Reduction reduction = Reduction::scratch;
  Multicast multicast = Multicast::none;
  std::optional<Tail> tail{};

  constexpr bool reduces_in_scratch() const {
    return splits > 1 && reduction == Reduction::scratch;
  }
  constexpr bool reduces_in_cluster() const {
    return splits > 1 && reduction == Reduction::cluster;
  }
  constexpr int scratch_slices() const { return reduction == Reduction::scratch ? splits : 1; }
};

/// The step that writes the kernel's copy of an operand to scratch memory. Each has its folder in
/// kernels/prepare.
enum class Prepare : std::uint8_t { none, pack, bytes, convert, split_fp32 };

enum class Finish : std::uint8_t {
  none,    ///< The kernel writes D.
  reduce,  ///< It leaves its sums in scratch memory, for the reduce kernel.
  mirror,  ///< Likewise, and those on and below the diagonal serve both halves of D.
};

struct Plan {
  Family family = Family::naive;
  Schedule schedule;
  /// The kernel computes D' = B' * A'. The fields below describe that transposed problem.
  bool transpose = false;
  Prepare prepare_a = Prepare::none;  ///< These two differ only if one is `none`.
  Prepare prepare_b = Prepare::none;
  /// Products that are summed apart: one for each position of bytes, or for the gate and for up.
  int passes = 1;
  Finish finish = Finish::none;
  /// The problem is carried out in panels of this size, so that scratch memory stays bounded.
  std::int64_t panel_batch = 0;
  std::int64_t panel_m = 0;
  std::int64_t panel_n = 0;
  std::int64_t panel_k = 0;
  /// Scratch memory holds A's copy, from these offsets on B's copy and the sums, and so much in
  /// all.
  std::int64_t scratch_b = 0;
  std::int64_t scratch_sums = 0;
  std::int64_t scratch_bytes = 0;
  /// The first kernel may start before the one ahead of it in the stream has ended. Later ones
  /// always may.
  bool starts_early = false;
  double microseconds = 0;  ///< The cost model's estimate.

  constexpr Prepare prepare() const { return prepare_a == Prepare::none ? prepare_b : prepare_a; }
};

}  // namespace mygemm
