// What the host works out once so that the kernel need not: tensor maps, box sizes, the job list.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "core/macros.h"
#include "kernels/hopper/spec.h"
#include "kernels/launch.h"
#include "layout/k_slice.h"
#include "layout/tile_order.h"

namespace mygemm::hopper {

/// How a block loads its part of one operand's tile.
struct Source {
  layout::Major major;
  bool multicast;  ///< Each block of the pair loads half the lines of every box, for both.
  bool batched;
  bool read_once;
  int boxes;                ///< Fewer than fill the tile if the whole operand is narrower.
  int box_lines;            ///< Likewise.
  int bytes;                ///< What arrives in one stage, from both blocks.
  layout::Divisor sharers;  ///< Clusters that read one tile at the same time.
  int lookahead;            ///< Steps that are fetched into L2 before the first load.
};

/// What one block multiplies at a time.
struct Job {
  int entry;
  int output_entry;  ///< Differs from `entry` when slices go to scratch memory.
  int row;
  int col;
  int k;
  int steps;  ///< Of kTileK each; at least one.
};

/// Cluster c does jobs c, c + clusters, and so on. A fixed assignment needs no counter in global
/// memory, and no block ever waits for one outside its cluster.
struct JobList {
  layout::TileOrder order;
  int first;  ///< This launch does the jobs from here
  int count;  ///< up to here.
  int clusters;
  int cluster_size;
  int splits;
  bool reduces_in_cluster;
  Multicast multicast;
  // A block's first job is on the critical path of a small product, so no division is left to it.
  layout::KSlices slices;
  layout::Divisor jobs_per_entry;
  layout::Divisor scratch_slices;  ///< 1 unless slices go to scratch memory.
  layout::Divisor blocks_per_cluster;

  /// The blocks of a cluster that work on one slice. They have neighbouring ranks.
  MYGEMM_HOST_DEVICE constexpr int blocks_per_slice() const {
    return multicast == Multicast::none ? 1 : 2;
  }
  MYGEMM_HOST_DEVICE constexpr int slice_of(int rank) const {
    return multicast == Multicast::none ? rank : rank / 2;
  }

  MYGEMM_HOST_DEVICE constexpr Job job(int index, int rank, int tile_m, int tile_n) const {
    const layout::Divisor::Result output = jobs_per_entry.divide(index);
    const layout::Divisor::Result input = scratch_slices.divide(output.quotient);
    layout::TilePosition tile = order[output.remainder];
    if (multicast == Multicast::b) tile.row = 2 * tile.row + rank % 2;
    if (multicast == Multicast::a) tile.col = 2 * tile.col + rank % 2;
    const layout::KSlice slice = slices[reduces_in_cluster ? slice_of(rank) : input.remainder];
    return {input.quotient,
            output.quotient,
            tile.row * tile_m,
            tile.col * tile_n,
            static_cast<int>(slice.begin),
            (static_cast<int>(slice.end - slice.begin) + kTileK - 1) / kTileK};
  }
};

/// Sets `jobs` to each launch's part of them in turn, and calls `launch(blocks)`.
///
/// Blocks that share a tile of an operand find it in L2 only while they keep pace, and over many
/// jobs they drift apart: ten milliseconds in one launch read twice as much from memory. A new
/// launch lines them up again, for a few microseconds.
template <class Launcher>
void launch_in_parts(JobList& jobs, int tile_outputs, Launcher launch) {
  constexpr double kWorkOfABlock = 2048.0 * 128 * 256;  // Steps times outputs; about 1.2 ms.
  const int count = jobs.count;
  const int waves = ceil_div(count, jobs.clusters);
  const double work = static_cast<double>(waves) * jobs.slices.units_each * tile_outputs;
  const int parts = static_cast<int>(smaller<double>(larger(work / kWorkOfABlock, 1.0), waves));
  const int jobs_each = ceil_div(waves, parts) * jobs.clusters;
  for (jobs.first = 0; jobs.first < count; jobs.first += jobs_each) {
    jobs.count = smaller(jobs.first + jobs_each, count);
    launch(std::int64_t{smaller(jobs.clusters, jobs.count - jobs.first)} * jobs.cluster_size);
  }
}

JobList list_jobs(const Launch& launch, const Division& division);

/// If so, nothing is gained by keeping D there, and the operands lose.
bool d_outgrows_l2(const Launch& launch);

/// The arguments that do not depend on the element type or the variant's style.
struct Setup {
  CUtensorMap map_b;
  CUtensorMap map_d;  ///< Set if stores_by_tma.
  Source a;
  Source b;
  JobList jobs;
  Route route;
  Quads quads;
  Addend addend;
  bool stores_by_tma;
  bool d_outgrows_l2;
  bool holds_next_kernel;  ///< Until the last load has been issued.
  bool inbox_is_ring;      ///< Rather than the staging memory.
  layout::Divisor by_splits;
  layout::Divisor by_squares_down;  ///< In a tile, or in D if that is lower.
  /// By phase, the bytes between a skewed line's aligned start and its data.
  std::uint8_t skew_bytes[layout::SkewedTile::kPhases];
};

/// Also encodes A's maps: one, or SkewedTile::kPhases for a realigning variant.
Setup prepare(const Launch& launch, CUtensorMap* maps_a);

}  // namespace mygemm::hopper
