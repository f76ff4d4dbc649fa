// A block's way through its jobs. Every role has its own, and all meet the same jobs.
//
// Where the host knows the shape, each role works its jobs out for itself. A group's tiles take a
// whole warp to find, and more registers than a consumer can spare. So one warp finds them, ahead
// of the others, and posts them in shared memory.
#pragma once

#include <cuda/ptx>
#include <type_traits>

#include "kernels/common/groups.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/scheduler.h"

namespace mygemm::hopper {

/// The scheduler of a product whose M, N or K is cut. Groups takes a cut N for M.
struct Grouped : Groups {
  static constexpr bool kMirrors = false;
};

template <class Tile, class Scheduler>
struct Jobs {
  const JobList& list;
  const Scheduler& scheduler;
  int rank;
  unsigned index;  ///< Unsigned, because the one after the last may pass 2^31.

  MYGEMM_DEVICE bool has_more() const { return index < static_cast<unsigned>(list.count); }
  MYGEMM_DEVICE void advance() { index += list.clusters; }
  MYGEMM_DEVICE Job current() const {
    return list.job(scheduler, static_cast<int>(index), rank, Tile::kM, Tile::kOutputCols,
                    Tile::kUnitSteps);
  }
};

/// A job of no steps ends the queue. It may be the first.
template <class Tile>
struct Jobs<Tile, Grouped> {
  const JobList& list;
  const Grouped& groups;
  int rank;
  unsigned first_index;
  Cursor<Tile, Tile::kQueuedJobs> at{};

  MYGEMM_DEVICE bool has_more() const {
    wait(shared().posted[at.stage], at.lap);
    return current().steps > 0;
  }

  MYGEMM_DEVICE void advance() {
    cuda::ptx::mbarrier_arrive(&shared().retired[at.stage]);
    at.advance();
  }

  /// It holds from has_more() to advance().
  MYGEMM_DEVICE const Job& current() const { return shared().jobs[at.stage]; }

  /// For the whole warp that finds the jobs.
  MYGEMM_DEVICE void post_all(const Pipeline<Tile>& pipeline) {
    const int lane = ptx::fresh_lane();
    GroupWalk walk(groups, lane);
    pipeline.wait_until_loadable();
    for (auto index = static_cast<int>(first_index);; index += list.clusters, at.advance()) {
      const GroupTile tile = walk.find(index);
      if (lane == 0) {
        wait(shared().retired[at.stage], at.lap ^ 1);
        shared().jobs[at.stage] = job_of(tile);
        cuda::ptx::mbarrier_arrive(&shared().posted[at.stage]);
      }
      if (tile.row_end == 0) return;
    }
  }

 private:
  static MYGEMM_DEVICE auto& shared() { return ptx::shared_storage<typename Tile::Shared>(); }

  /// Where there is nothing to multiply, a job still has one step, of zeros: it lies past the end
  /// of K, or of the empty group.
  MYGEMM_DEVICE Job job_of(const GroupTile& tile) const {
    const int col = list.multicast == Multicast::a ? 2 * tile.col + (rank & 1) : tile.col;
    const int row = tile.row + (list.multicast == Multicast::b ? (rank & 1) * Tile::kM : 0);
    // A tile that trims its stages keeps to the steps of the whole K, as its block scales do.
    const int first_step = Tile::kTrims && groups.cuts_k ? tile.begin / Tile::kStepK : 0;
    const bool is_void = tile.group == kNoGroup || (Tile::kTrims && tile.begin == tile.end);
    int steps = is_void ? 1 : list.units_each;
    if (groups.cuts_k && !is_void) {
      steps = Tile::kTrims ? ceil_div(tile.end, Tile::kStepK) - first_step
                           : larger(ceil_div(tile.end - tile.begin, Tile::kStepK), 1);
    }
    return {is_void ? kNoGroup : tile.group,
            tile.group,
            Tile::kCutsN ? col * Tile::kM : row,
            Tile::kCutsN ? row : col * Tile::kOutputCols,
            is_void ? list.units_each : first_step,
            tile.row_end == 0 ? 0 : steps,
            groups.cuts_k ? tile.begin : 0,
            tile.end,
            tile.row_end};
  }
};

/// What a whole warp has read of the queue. The shuffles show the compiler that it is the same in
/// every lane, so that it, and all that a consumer's loop carries, can stay in uniform registers.
template <class Tile, class Value>
MYGEMM_DEVICE Value uniform(Value value) {
  if constexpr (Tile::kIsGrouped && std::is_same_v<Value, bool>) {
    value = __any_sync(kAllLanes, value);
  } else if constexpr (Tile::kIsGrouped) {
#pragma unroll
    for (int& word : reinterpret_cast<int(&)[sizeof(Value) / sizeof(int)]>(value)) {
      word = __shfl_sync(kAllLanes, word, 0);
    }
  }
  return value;
}

}  // namespace mygemm::hopper
