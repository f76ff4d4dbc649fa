// The wgmma family's variants, what each needs, and why one may refuse a problem.
#pragma once

#include <cstdint>
#include <iterator>
#include <string_view>

#include "core/device.h"
#include "core/math.h"
#include "core/plan.h"
#include "core/problem.h"
#include "layout/lines.h"
#include "layout/skewed_tile.h"
#include "layout/tile_order.h"
#include "layout/wgmma_tile.h"

namespace mygemm::hopper {

inline constexpr int kTileK = layout::WgmmaTile::kDepth;
inline constexpr int kWarpgroupSize = 128;
inline constexpr int kInstructionRows = 64;
/// A warp holds 16 rows of each instruction. It passes them to D 64 columns at a time, through
/// shared memory of its own.
inline constexpr int kWarpRows = 16;
inline constexpr int kStoreColumns = 64;
inline constexpr int kStagingBytes = 4096;
inline constexpr int kBarrierBytes = 1024;
/// A cluster that has split K deals out the fp32 sums in squares.
inline constexpr int kSquareSide = 16;
inline constexpr int kSquareBytes = kSquareSide * kSquareSide * 4;

enum class Style : std::uint8_t {
  /// The consumers divide the rows of one tile.
  cooperative,
  /// Two consumers take whole tiles in turn, so one's epilogue hides under the other's multiplies.
  ping_pong,
  /// Cooperative, with one more warpgroup that realigns A in shared memory, so that an odd pitch
  /// or address needs no copy.
  realigning,
};

struct Variant {
  std::string_view name;
  int tile_m;
  int tile_n;
  Style style;
  int consumers;  ///< Warpgroups that multiply.
  int stages;
  /// Two leave room for the next kernel to start, and to prefetch, while this one runs.
  int blocks_per_sm;

  constexpr int a_stage_bytes() const {
    return style == Style::realigning ? layout::SkewedTile{layout::Major::k}.bytes()
                                      : layout::WgmmaTile{layout::Major::k, tile_m}.bytes();
  }
  constexpr int b_stage_bytes() const {
    return layout::WgmmaTile{layout::Major::k, tile_n}.bytes();
  }
  constexpr int staging_bytes() const { return consumers * 4 * kStagingBytes; }
  constexpr int shared_bytes() const {
    return stages * (a_stage_bytes() + b_stage_bytes()) + staging_bytes() + kBarrierBytes;
  }

  /// What a block receives of the first `rows` of a tile whose K is cut into `splits`.
  constexpr int inbox_bytes(int rows, int splits) const {
    return round_up(ceil_div(rows, kSquareSide) * (tile_n / kSquareSide), splits) * kSquareBytes;
  }

  /// An inbox too large for the staging memory takes the place of the stages.
  constexpr bool can_reduce_in_cluster() const {
    return style != Style::ping_pong && inbox_bytes(tile_m, 1) + kMaxClusterSize * kSquareBytes <=
                                            stages * (a_stage_bytes() + b_stage_bytes());
  }
};

// clang-format off
inline constexpr Variant kVariants[] = {
    // name                       tile     style        consumers  stages  blocks
    {"wgmma_128x256",           128, 256, Style::cooperative, 2,      4,     1},
    {"wgmma_128x224",           128, 224, Style::cooperative, 2,      4,     1},
    {"wgmma_128x192",           128, 192, Style::cooperative, 2,      4,     1},
    {"wgmma_128x160",           128, 160, Style::cooperative, 2,      5,     1},
    {"wgmma_128x128",           128, 128, Style::cooperative, 2,      6,     1},
    {"wgmma_128x96",            128,  96, Style::cooperative, 2,      6,     1},
    {"wgmma_128x64",            128,  64, Style::cooperative, 2,      8,     1},
    {"wgmma_192x144",           192, 144, Style::cooperative, 3,      4,     1},
    {"wgmma_192x96",            192,  96, Style::cooperative, 3,      4,     1},
    {"wgmma_64x128",             64, 128, Style::cooperative, 1,      4,     2},
    {"wgmma_64x64",              64,  64, Style::cooperative, 1,      6,     2},
    {"wgmma_64x32",              64,  32, Style::cooperative, 1,      8,     2},
    {"wgmma_64x16",              64,  16, Style::cooperative, 1,      9,     2},
    {"wgmma_64x128_deep",        64, 128, Style::cooperative, 1,      8,     1},
    {"wgmma_64x64_deep",         64,  64, Style::cooperative, 1,     13,     1},
    {"wgmma_64x48_deep",         64,  48, Style::cooperative, 1,     15,     1},
    {"wgmma_64x32_deep",         64,  32, Style::cooperative, 1,     17,     1},
    {"wgmma_128x192_ping_pong", 128, 192, Style::ping_pong,   2,      4,     1},
    {"wgmma_128x128_ping_pong", 128, 128, Style::ping_pong,   2,      6,     1},
    {"wgmma_128x256_realign",   128, 256, Style::realigning,  2,      3,     1},
    {"wgmma_128x192_realign",   128, 192, Style::realigning,  2,      4,     1},
    {"wgmma_128x64_realign",    128,  64, Style::realigning,  2,      7,     1},
};
// clang-format on
inline constexpr int kVariantCount = static_cast<int>(std::size(kVariants));

/// TMA takes strides below 2^40 bytes; a skewed operand's is eight pitches.
inline constexpr std::int64_t kMaxStride = std::int64_t{1} << 36;

constexpr bool can_load(const layout::Lines& lines) {
  return lines.vectorizable() && lines.pitch < kMaxStride && lines.entry_stride < kMaxStride;
}

/// Every phase must hold a line, and be misaligned alike in every entry.
constexpr bool can_realign(const layout::Lines& lines) {
  return lines.dense() && lines.count >= layout::SkewedTile::kPhases &&
         lines.entry_stride % lines.vector_elements() == 0 && lines.pitch < kMaxStride &&
         lines.entry_stride < kMaxStride;
}

/// The way that results take from registers to D.
enum class Route : std::uint8_t {
  tensor_store,  ///< 16-bit rows, all aligned: rounded in registers, stored by TMA.
  row_copy,      ///< 16-bit rows at any address: rounded in registers, stored by the warp.
  transposed,    ///< 16-bit columns, all aligned: as tensor_store, but staged by the warpgroup.
  general,       ///< Anything: staged as fp32, finished by the common epilogue.
};

constexpr Route route_of(const Problem& problem, const Schedule& schedule) {
  const layout::Lines d = layout::lines_of_output(problem.d, problem);
  const bool narrow =
      problem.d.dtype == problem.dtype() && (!problem.has_c || problem.c.dtype == problem.dtype());
  if (!narrow || schedule.splits > 1 || !d.dense() || d.pitch > kMaxExtent) return Route::general;
  const bool aligned = can_load(d) && d.length % d.vector_elements() == 0;
  if (d.major == layout::Major::k) return aligned ? Route::tensor_store : Route::row_copy;
  return aligned ? Route::transposed : Route::general;
}

/// How C is read.
enum class Addend : std::uint8_t {
  none,
  by_column,  ///< One value for each column: a bias.
  by_row,     ///< One for each row: the bias of a transposed product.
  in_pairs,   ///< Rows that can be read two elements at a time.
  any,
};

constexpr Addend addend_of(const Problem& problem, const Schedule& schedule) {
  const Strides& c = problem.c.strides;
  if (!problem.has_c) return Addend::none;
  if (route_of(problem, schedule) == Route::general) return Addend::any;
  if (c.row == 0 || problem.m == 1) return Addend::by_column;
  if (c.col == 0 || problem.n == 1) return Addend::by_row;
  return problem.c.aligned && c.col == 1 && (c.row | c.batch) % 2 == 0 ? Addend::in_pairs
                                                                       : Addend::any;
}

/// What the general route writes. All but the last have no C and no activation.
enum class Quads : std::uint8_t { fp32_vectors, narrow_vectors, narrow_column_major, any };

constexpr Quads quads_of(const Problem& problem) {
  const Strides& d = problem.d.strides;
  const bool fp32 = problem.d.dtype == DType::f32;
  if (problem.has_c || problem.activation != Activation::none) return Quads::any;
  if (problem.d.aligned && d.col == 1 && (problem.n | d.row | d.batch) % 4 == 0) {
    return fp32 ? Quads::fp32_vectors : Quads::narrow_vectors;
  }
  return !fp32 && d.row == 1 ? Quads::narrow_column_major : Quads::any;
}

/// How a schedule spreads a problem over clusters of blocks. A job is what one cluster does at a
/// time: one tile, or two that share an operand; over one slice of K, or a block for every slice.
struct Division {
  int cluster_size;
  int job_height;
  int job_width;
  std::int64_t job_rows;  ///< Jobs down and across one entry's output.
  std::int64_t job_cols;
  std::int64_t jobs;
  std::int64_t tail_jobs;  ///< The last of the order, which tail.h takes. Not among `jobs`.
  std::int64_t waves;      ///< Jobs that the busiest place on the GPU does, one after another.
  std::int64_t clusters;
  std::int64_t band;  ///< Of the TileOrder, and so the clusters that read a tile of B at one time.
  std::int64_t sharers_of_a;
  bool starts_early;  ///< The grid fits beside another like it, so it can start before that one
                      ///< ends.

  constexpr layout::TileOrder order() const {
    return {static_cast<int>(job_rows), static_cast<int>(job_cols), static_cast<int>(band)};
  }
};

/// The jobs of the last wave, rounded up to whole columns of the last band; or 0 if it has too
/// few.
constexpr std::int64_t last_columns(const Division& division, int resident) {
  const std::int64_t height = (division.job_rows - 1) % division.band + 1;
  const std::int64_t jobs = round_up((division.jobs - 1) % resident + 1, height);
  return jobs < division.jobs && jobs <= height * division.job_cols ? jobs : 0;
}

constexpr Division divide(const Variant& variant, const Problem& problem, const Schedule& schedule,
                          const Device& device) {
  const bool in_cluster = schedule.reduces_in_cluster();
  Division division{};
  division.cluster_size =
      (in_cluster ? schedule.splits : 1) * (schedule.multicast == Multicast::none ? 1 : 2);
  division.job_height = variant.tile_m * (schedule.multicast == Multicast::b ? 2 : 1);
  division.job_width = variant.tile_n * (schedule.multicast == Multicast::a ? 2 : 1);
  division.job_rows = ceil_div(problem.m, division.job_height);
  division.job_cols = ceil_div(problem.n, division.job_width);
  division.jobs =
      problem.batch * division.job_rows * division.job_cols * (in_cluster ? 1 : schedule.splits);
  // A band about this tall makes one wave of large tiles a square.
  constexpr int kBandRows = 2048;
  division.band =
      smaller<std::int64_t>(division.job_rows, ceil_div(kBandRows, division.job_height));
  const int resident =
      larger(device.resident_clusters[division.cluster_size] * variant.blocks_per_sm, 1);
  if (schedule.tail && problem.batch == 1 && schedule.splits == 1) {
    division.tail_jobs = last_columns(division, resident);
    division.jobs -= division.tail_jobs;
  }
  division.waves = ceil_div(division.jobs, resident);
  // A cluster that reduces reuses its pipeline for the partial sums, so it does one job. Otherwise
  // leave a few SMs idle if that costs no extra wave: equal waves share more through L2.
  const std::int64_t fewest = ceil_div(division.jobs, division.waves);
  const bool equal_waves = division.waves == 1 || 25 * fewest >= 24 * std::int64_t{resident};
  division.clusters = in_cluster ? division.jobs : equal_waves ? fewest : resident;
  division.sharers_of_a = smaller(division.job_cols, ceil_div(division.clusters, division.band));
  division.starts_early = 2 * division.clusters <= resident;
  return division;
}

constexpr Division divide(const Problem& problem, const Schedule& schedule, const Device& device) {
  return divide(kVariants[schedule.variant], problem, schedule, device);
}

constexpr const char* operand_refusal(const Problem& problem, const Variant& variant) {
  const layout::Lines a = layout::lines_of_a(problem);
  if (variant.style == Style::realigning) {
    if (can_load(a)) return "neither operand needs realigning";
    if (!can_realign(a)) return "it needs eight dense lines of A and an aligned batch stride";
  } else if (!can_load(a)) {
    return "A's address or strides are not multiples of 16 bytes";
  }
  if (!can_load(layout::lines_of_b(problem))) {
    return "B's address or strides are not multiples of 16 bytes";
  }
  return nullptr;
}

constexpr const char* schedule_refusal(const Variant& variant, const Problem& problem,
                                       const Schedule& schedule, const Device& device) {
  if (schedule.reduces_in_cluster()) {
    if (!variant.can_reduce_in_cluster()) return "this variant cannot split K within a cluster";
    if (schedule.splits * (schedule.multicast == Multicast::none ? 1 : 2) > kMaxClusterSize) {
      return "a cluster has at most 8 blocks";
    }
  }
  if (schedule.multicast == Multicast::a && variant.style == Style::realigning) {
    return "a realigned operand cannot be multicast";
  }
  if ((schedule.multicast == Multicast::a && problem.n <= variant.tile_n) ||
      (schedule.multicast == Multicast::b && problem.m <= variant.tile_m)) {
    return "there is no second tile to multicast to";
  }
  const Division division = divide(variant, problem, schedule, device);
  if (device.resident_clusters[division.cluster_size] == 0) return "no such cluster fits the GPU";
  if (division.jobs + division.tail_jobs > kMaxExtent / kMaxClusterSize) {
    return "there are too many tiles to number";
  }
  return nullptr;
}

/// Null if the schedule can run the problem.
constexpr const char* refusal(const Problem& problem, const Schedule& schedule,
                              const Device& device) {
  if (device.capability != 90) return "it needs a GPU of compute capability 9.0";
  if (!device.has_wgmma) return "this library was built without sm_90a code";
  if (!is_16_bit_float(problem.dtype())) return "it multiplies float16 and bfloat16 only";
  if (problem.k == 0) return "TMA cannot describe an operand with K = 0";
  // Coordinates are 32-bit, and a cluster's last tile may start past the edge.
  if (larger(larger(problem.m, problem.n), problem.k) > kMaxTiledExtent) {
    return "a size is too close to 2^31 for TMA's coordinates";
  }
  if (const char* reason = operand_refusal(problem, kVariants[schedule.variant])) return reason;
  return schedule_refusal(kVariants[schedule.variant], problem, schedule, device);
}

}  // namespace mygemm::hopper
