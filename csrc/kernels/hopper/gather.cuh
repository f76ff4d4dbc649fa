// The load of an A whose lines are picked by index: the tokens that an expert has been sent.
//
// TMA cannot gather, so two warps copy 16 bytes at a time, each half of the lines. Eight lanes take
// a line, and put it where TMA's swizzle would. Each of the eight keeps the index of one of their
// lines, and passes it to the others in turn. A warp's time is its instruction count, and with more
// than about four to a copy it would set the pace.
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
    if constexpr (Tile::kVariant.form == Form::dense) {
      if (source_.major == layout::Major::mn) return open_cut_k(job, loop);
    }
    return open_cut_m(job, loop);
  }

 private:
  static constexpr int kElementBytes = 2;
  static constexpr int kLineBytes = layout::WgmmaTile::kDepthBytes;
  static constexpr int kLineElements = kLineBytes / kElementBytes;
  static constexpr int kLanesPerLine = kLineBytes / kVectorBytes;
  static constexpr int kLinesPerPass = kWarpSize / kLanesPerLine;
  static constexpr int kBoxes = Tile::kM / kLineElements;
  static constexpr int kBoxBytes = kLineElements * kLineBytes;
  static_assert(Tile::kGatherWarps * kWarpSize == kLineElements);

  static MYGEMM_DEVICE int lane() { return static_cast<int>(threadIdx.x) % kWarpSize; }
  static MYGEMM_DEVICE int chunk() { return lane() % kLanesPerLine; }

  /// Of a box's 64, the line that this lane copies first. The two warps are the producers' first
  /// and last.
  static MYGEMM_DEVICE int first_line() {
    return (static_cast<int>(threadIdx.x) & kWarpSize) + lane() / kLanesPerLine;
  }

  /// The index that this lane keeps, of the 64 from `first` on. Negative past the group's end.
  MYGEMM_DEVICE int own_index(int first, int end) const {
    const int place = first + first_line() + chunk() * kLinesPerPass;
    return place < end ? own_.indices[place] : -1;
  }

  /// A line is a row of the tile, so the indices last for the whole job.
  template <class Loop>
  MYGEMM_DEVICE bool open_cut_m(const Job& job, Loop loop) const {
    int indices[kBoxes];
#pragma unroll
    for (int box = 0; box < kBoxes; ++box)
      indices[box] = own_index(job.row + box * kLineElements, job.end);
    return loop(0, [&](int step, typename Tile::Stage& stage, std::uint64_t& barrier) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        copy<1>(stage.a + box * kBoxBytes, indices[box], step * Tile::kStepK);
      }
      ptx::arrive_when_copied(barrier);
    });
  }

  /// A line is a place along K. Each step reads the next one's indices, which hides their latency.
  template <class Loop>
  MYGEMM_DEVICE bool open_cut_k(const Job& job, Loop loop) const {
    int next = own_index(job.first_k, job.end);
    return loop(0, [&](int step, typename Tile::Stage& stage, std::uint64_t& barrier) {
      const int index = next;
      next = own_index(job.first_k + (step + 1) * Tile::kStepK, job.end);
      copy<kBoxes>(stage.a, index, job.row);
      ptx::arrive_when_copied(barrier);
    });
  }

  /// The warp's 32 lines of kCount boxes side by side, from element `first` of each line. What does
  /// not exist is zero.
  template <int kCount>
  MYGEMM_DEVICE void copy(unsigned char* boxes, int kept_index, int first) const {
    const int element = first + chunk() * (kVectorBytes / kElementBytes);
    const char* from = own_.data;
    ptx::advance(from, element * kElementBytes);
#pragma unroll
    for (int pass = 0; pass < kLanesPerLine; ++pass) {
      const int index = __shfl_sync(kAllLanes, kept_index, pass, kLanesPerLine);
      // The swizzle repeats every eight lines.
      unsigned char* const to =
          boxes + pass / 2 * 8 * kLineBytes +
          layout::swizzled_128(first_line() + pass % 2 * kLinesPerPass, chunk());
#pragma unroll
      for (int box = 0; box < kCount; ++box) {
        ptx::cp_async_16_or_zeros(index >= 0 && element + box * kLineElements < own_.line_length,
                                  to + box * kBoxBytes,
                                  from + std::int64_t{index} * own_.pitch_bytes + box * kLineBytes);
      }
    }
  }

  const Arguments& own_;
  const Source& source_;
};

}  // namespace mygemm::hopper
