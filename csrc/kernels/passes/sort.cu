// A counting sort of the slots by expert. It is stable, so a weight's gradient sums its tokens in
// their own order, and repeats bit for bit.
//
// A block owns a run of the slots, and a warp a run of those, with a counter for each expert. A
// first launch counts each block's slots; with one block there is no need of it. The second counts
// again, turns its counters into places, and hands those out 32 slots at a time.
#include <cstdint>

#include "kernels/common/launch_kernel.cuh"
#include "kernels/common/warp_scan.cuh"
#include "kernels/launch.h"
#include "ptx/dependent_launch.cuh"

namespace mygemm::passes {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
/// The last one in use is for the indices that are out of range.
constexpr int kMostBins = SortStep::kMostExperts + 1;

struct Arguments {
  SortStep step;
  int slots_of_warp;
};

struct Counters {
  int of_warp[kWarps][kMostBins];
  int of_grid[kMostBins];
  int before_block[kMostBins];
};

class Sorter {
 public:
  MYGEMM_DEVICE Sorter(const Arguments& arguments, Counters& counters)
      : step_(arguments.step),
        counters_(counters),
        first_((static_cast<int>(blockIdx.x) * kWarps + warp()) * arguments.slots_of_warp),
        end_(smaller(first_ + arguments.slots_of_warp, step_.slot_count)) {}

  MYGEMM_DEVICE void count() const {
    int* const own = counters_.of_warp[warp()];
    for (int bin = lane(); bin < bins(); bin += kWarpSize) own[bin] = 0;
    __syncwarp();
    ptx::wait_for_previous_kernel();
    ptx::let_next_kernel_start();
#pragma unroll 4
    for (int slot = first_ + lane(); slot < end_; slot += kWarpSize)
      atomicAdd(&own[bin_of(slot)], 1);
    __syncthreads();
  }

  MYGEMM_DEVICE void publish() const {
    for (int bin = thread(); bin < bins(); bin += kThreads) {
      step_.counts[blockIdx.x * bins() + bin] = count_before_warps(bin);
    }
  }

  /// Afterwards a bin's first place for a warp is the sum of before_block and of_warp.
  MYGEMM_DEVICE void find_first_places() const {
    for (int bin = thread(); bin < bins(); bin += kThreads) {
      int total = count_before_warps(bin);
      int before = 0;
#pragma unroll 16
      for (unsigned block = 0; block < gridDim.x; ++block) {
        const int count = block == blockIdx.x ? 0 : step_.counts[block * bins() + bin];
        total += count;
        if (block < blockIdx.x) before += count;
      }
      counters_.of_grid[bin] = total;
      counters_.before_block[bin] = before;
    }
    __syncthreads();
    for (int first = 0, end = 0; warp() == 0 && first < bins(); first += kWarpSize) {
      const int bin = first + lane();
      const int total = bin < bins() ? counters_.of_grid[bin] : 0;
      end = of_last_lane(end) + running_sum(total, lane());
      if (bin < bins()) counters_.before_block[bin] += end - total;
      if (bin < step_.experts && blockIdx.x == 0) step_.offsets[bin] = end;
    }
    __syncthreads();
  }

  MYGEMM_DEVICE void place() const {
    int* const own = counters_.of_warp[warp()];
    for (int first = first_; first < end_; first += kWarpSize) {
      const int slot = first + lane();
      const int bin = slot < end_ ? bin_of(slot) : -1;
      const unsigned peers = __match_any_sync(kAllLanes, bin);
      const int rank = __popc(peers & ((1U << lane()) - 1));
      if (bin >= 0) {
        const int place = counters_.before_block[bin] + own[bin] + rank;
        step_.slots[place] = slot;
        step_.tokens[place] = slot / step_.top_k;
        step_.places[slot] = bin < step_.experts ? place : -1;
      }
      __syncwarp();  // All peers have read the counter before the first of them moves it on,
      if (bin >= 0 && rank == 0) own[bin] += __popc(peers);
      __syncwarp();  // and the next 32 see that.
    }
  }

 private:
  static MYGEMM_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
  static MYGEMM_DEVICE int warp() { return thread() / kWarpSize; }
  static MYGEMM_DEVICE int lane() { return thread() % kWarpSize; }
  MYGEMM_DEVICE int bins() const { return step_.experts + 1; }

  MYGEMM_DEVICE int bin_of(int slot) const {
    const std::int64_t index = step_.index_dtype == DType::i64
                                   ? static_cast<const std::int64_t*>(step_.index)[slot]
                                   : static_cast<const std::int32_t*>(step_.index)[slot];
    return index >= 0 && index < step_.experts ? static_cast<int>(index) : step_.experts;
  }

  /// Gives each warp the count of those before it in place of its own. Returns the block's.
  MYGEMM_DEVICE int count_before_warps(int bin) const {
    int total = 0;
#pragma unroll
    for (auto& counts : counters_.of_warp) {
      const int count = counts[bin];
      counts[bin] = total;
      total += count;
    }
    return total;
  }

  const SortStep& step_;
  Counters& counters_;
  int first_;  ///< Of this warp's slots.
  int end_;
};

template <bool kOnlyCounts>
__global__ void __launch_bounds__(kThreads)
    sort_kernel(const __grid_constant__ Arguments arguments) {
  __shared__ Counters counters;
  const Sorter sorter(arguments, counters);
  sorter.count();
  if constexpr (kOnlyCounts) {
    sorter.publish();
  } else {
    sorter.find_first_places();
    sorter.place();
  }
}

}  // namespace

void launch(const SortStep& step, const Queue& queue) {
  const bool is_one_block = step.slot_count <= SortStep::kSlotsOfOneBlock;
  const int blocks =
      is_one_block ? 1 : smaller(ceil_div(step.slot_count, 2 * kThreads), SortStep::kMostBlocks);
  const Arguments arguments{step, round_up(ceil_div(step.slot_count, blocks * kWarps), kWarpSize)};
  if (!is_one_block) launch_kernel<sort_kernel<true>>({blocks, kThreads}, queue, arguments);
  launch_kernel<sort_kernel<false>>({blocks, kThreads}, queue, arguments);
}

}  // namespace mygemm::passes
