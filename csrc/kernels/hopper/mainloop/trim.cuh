// Ends a group's K inside a stage.
//
// 8-bit operands are K-major, and along a line TMA can start and stop only at multiples of 16
// bytes. So a job loads whole steps, and its consumers clear what belongs to other groups in the
// first and the last. They clear both operands, since a zero times another group's NaN would not be
// zero.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "kernels/common/chunk.cuh"
#include "kernels/hopper/jobs.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "ptx/fresh.cuh"

namespace mygemm::hopper {

template <class Tile>
class Trimmer {
 public:
  template <class Scheduler>
  MYGEMM_DEVICE Trimmer([[maybe_unused]] const Scheduler& scheduler,
                        [[maybe_unused]] const Job& job) {
    if constexpr (Tile::kTrims) {
      if (!scheduler.cuts_k || job.entry == kNoGroup) return;
      begin_ = job.first_k - job.first_step * Tile::kStepK;
      end_ = job.end - job.first_step * Tile::kStepK;
    }
  }

  /// Every consumer calls it for each of the job's stages in turn, once that is full.
  MYGEMM_DEVICE void trim([[maybe_unused]] typename Tile::Stage& stage) {
    if constexpr (Tile::kTrims) {
      if (begin_ > 0 || end_ < Tile::kStepK) clear_outside(stage.a);
      begin_ = 0;
      end_ -= Tile::kStepK;
    }
  }

 private:
  /// B's lines follow A's. The swizzle repeats every eight, so all of a thread's chunks hold one
  /// range of K.
  MYGEMM_DEVICE void clear_outside(unsigned char* lines) const {
    constexpr int kThreads = Tile::kConsumerWarps * kWarpSize;
    const auto thread = static_cast<int>(ptx::fresh_thread_index());
    const int first = (thread % 8 ^ thread / 8 % 8) * kVectorBytes;
    const auto bytes_before = [&](int k, int word) {
      return __funnelshift_lc(~0U, 0U, 8 * smaller(larger(k - first - 4 * word, 0), 4));
    };
    Chunk kept;
#pragma unroll
    for (int i = 0; i < 4; ++i) kept[i] = bytes_before(end_, i) & ~bytes_before(begin_, i);
    if (first < begin_ || first + kVectorBytes > end_) {
#pragma unroll 4
      for (int i = 0; i < (Tile::kM + Tile::kN) * 8; i += kThreads) {
        unsigned char* const chunk = lines + (i + thread) * kVectorBytes;
        store_chunk(chunk, each([](std::uint32_t word, std::uint32_t mask) { return word & mask; },
                                load_chunk(chunk), kept));
      }
    }
    // wgmma reads through the asynchronous proxy, which ordinary stores reach only by this fence.
    cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
    ptx::barrier_sync(kConsumerBarrier, kThreads);
  }

  /// From the start of the next stage.
  int begin_ = 0;
  int end_ = static_cast<int>(kMaxExtent);
};

}  // namespace mygemm::hopper
