// The load of an A whose lines are picked by index: the tokens that an expert has been sent.
//
// TMA cannot gather, so two warps copy 16 bytes at a time, each half of the lines. Eight lanes take
// a line, and put it where TMA's swizzle would. Each lane keeps one index of every 32 lines, and
// passes it to those who need it.
#pragma once

#include <cstdint>

#include "kernels/common/warp_scan.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/setup.h"
#include "ptx/cp_async.cuh"
#include "ptx/dependent_launch.cuh"

namespace mygemm::hopper {

/// It has the members that loads.cuh lists.
template <class Tile>
class Gather {
 public:
  static constexpr Side kSide = Side::a;

  struct Arguments {
    const char* data;
    const std::int32_t* indices;
    int pitch_bytes;
    int line_length;
  };

  MYGEMM_DEVICE Gather(const Arguments& own, const Source& source, int /*rank*/)
      : own_(own), source_(source) {}

  static Arguments arguments(const Prepared& prepared) {
    const Launch& launch = prepared.launch;
    const layout::Lines lines = layout::lines_of_a(launch.problem);
    return {static_cast<const char*>(launch.operands.a), launch.operands.gather,
            static_cast<int>(gathered_pitch(launch.problem) * kElementBytes),
            static_cast<int>(lines.length)};
  }

  static MYGEMM_DEVICE std::uint64_t* barriers(typename Tile::Shared& shared) {
    return shared.full;
  }
  MYGEMM_DEVICE void prefetch_maps() const {}

  template <class Loop>
  MYGEMM_DEVICE bool open(const Job& job, Loop loop) const {
    ptx::wait_for_previous_kernel();
    if constexpr (Tile::kOutputCols == Tile::kN) {
      if (source_.major == layout::Major::mn) return open_cut_k(job, loop);
    }
    return open_cut_m(job, loop);
  }

  /// A thread must outlive its copies.
  MYGEMM_DEVICE void finish() const {
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
  }

 private:
  static constexpr int kElementBytes = 2;
  static constexpr int kLineBytes = layout::WgmmaTile::kDepthBytes;
  static constexpr int kLineElements = kLineBytes / kElementBytes;
  static constexpr int kLanesPerLine = kLineBytes / kVectorBytes;
  static constexpr int kLinesPerPass = kWarpSize / kLanesPerLine;
  static constexpr int kBoxes = Tile::kM / kLineElements;
  static_assert(Tile::kGatherWarps * kWarpSize == kLineElements);

  /// This thread among those that gather. Their warps are the producers' first and last.
  static MYGEMM_DEVICE int thread() {
    const int among_four = static_cast<int>(threadIdx.x) % kWarpgroupSize;
    return among_four < kWarpSize ? among_four : among_four - 2 * kWarpSize;
  }

  /// Negative past the group's end.
  MYGEMM_DEVICE int index_of(int place, int end) const {
    return place < end ? own_.indices[place] : -1;
  }

  /// A line is a row of the tile, so the indices last for the whole job.
  template <class Loop>
  MYGEMM_DEVICE bool open_cut_m(const Job& job, Loop loop) const {
    int indices[kBoxes];
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      indices[box] = index_of(job.row + box * kLineElements + thread(), job.end);
    }
    return loop(0, [&](int step, typename Tile::Stage& stage, std::uint64_t& barrier) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) copy(stage, box, indices[box], step * Tile::kStepK);
      ptx::arrive_when_copied(barrier);
    });
  }

  /// A line is a place along K. Each step reads the next one's indices, which hides their latency.
  template <class Loop>
  MYGEMM_DEVICE bool open_cut_k(const Job& job, Loop loop) const {
    int place = job.first_k + thread();
    int next = index_of(place, job.end);
    return loop(0, [&](int /*step*/, typename Tile::Stage& stage, std::uint64_t& barrier) {
      const int index = next;
      next = index_of(place += Tile::kStepK, job.end);
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) copy(stage, box, index, job.row + box * kLineElements);
      ptx::arrive_when_copied(barrier);
    });
  }

  /// The warp's 32 lines of a box of 64, from element `first` of each. What does not exist is zero.
  MYGEMM_DEVICE void copy(typename Tile::Stage& stage, int box, int own_index, int first) const {
    const int chunk = thread() % kLanesPerLine;
    const int element = first + chunk * (kVectorBytes / kElementBytes);
    const int bytes =
        larger(smaller((own_.line_length - element) * kElementBytes, kVectorBytes), 0);
    const char* const from = own_.data + (bytes > 0 ? element * kElementBytes : 0);
    const int first_lane = thread() % kWarpSize / kLanesPerLine;
    const int first_line = (thread() & kWarpSize) + first_lane;
#pragma unroll
    for (int line = 0; line < kWarpSize; line += kLinesPerPass) {
      const int index = __shfl_sync(kAllLanes, own_index, first_lane + line);
      // The swizzle repeats every eight lines.
      const int offset = layout::swizzled_128(first_line + line % 8, chunk) +
                         (box * kLineElements + line / 8 * 8) * kLineBytes;
      ptx::cp_async_16(stage.a + offset, from + std::int64_t{larger(index, 0)} * own_.pitch_bytes,
                       index < 0 ? 0 : bytes);
    }
  }

  const Arguments& own_;
  const Source& source_;
};

}  // namespace mygemm::hopper
