// What the host works out once so that the kernel need not: tensor maps, box sizes, the job list.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "core/macros.h"
#include "kernels/common/launch.h"
#include "kernels/wgmma/spec.h"
#include "layout/k_slice.h"
#include "layout/tile_order.h"

namespace mygemm::wgmma {

/// How a block loads its part of one operand's tile.
struct Source {
  layout::Major major;
  bool multicast;  ///< Each block of the pair loads half the lines of every box, for both.
  bool batched;
  bool read_once;
  int boxes;      ///< Fewer than fill the tile if the whole operand is narrower.
  int box_lines;  ///< Likewise.
  int bytes;      ///< What arrives in one stage, from both blocks.
  int prefetch_steps;  ///< Fetched into L2 while the previous kernel is still running.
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
  int count;
  int clusters;
  int cluster_size;
  int k;
  int splits;
  bool reduces_in_cluster;
  Multicast multicast;

  MYGEMM_HOST_DEVICE constexpr Job job(int index, int rank, int tile_m, int tile_n) const {
    const int output_entry = index / order.count();
    layout::TilePosition tile = order[index - output_entry * order.count()];
    if (multicast == Multicast::b) tile.row = 2 * tile.row + rank;
    if (multicast == Multicast::a) tile.col = 2 * tile.col + rank;
    Job job{output_entry,       output_entry, tile.row * tile_m, tile.col * tile_n, 0,
            ceil_div(k, kTileK)};
    if (splits > 1) {
      const layout::KSlice slice =
          layout::k_slice(k, splits, reduces_in_cluster ? rank : output_entry % splits);
      if (!reduces_in_cluster) job.entry = output_entry / splits;
      job.k = static_cast<int>(slice.begin);
      job.steps = ceil_div(static_cast<int>(slice.end - slice.begin), kTileK);
    }
    return job;
  }
};

JobList list_jobs(const Variant& variant, const Launch& launch, const Division& division);

/// The arguments that do not depend on the element type or the variant's style.
struct Setup {
  CUtensorMap map_b;
  CUtensorMap map_d;  ///< Set for Route::tensor_store.
  Source a;
  Source b;
  JobList jobs;
  Route route;
  bool c_in_vectors;  ///< C's rows can be read 16 bytes at a time.
  /// By phase, the bytes between a skewed line's aligned start and its data.
  std::uint8_t skew_bytes[layout::SkewedTile::kPhases];
};

/// Also encodes A's maps: one, or SkewedTile::kPhases for a realigning variant.
Setup prepare(const Launch& launch, CUtensorMap* maps_a);

}  // namespace mygemm::wgmma
