// A consumer of pieces: a warpgroup that multiplies 64 rows of each stage.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/pieces/range.cuh"
#include "kernels/wgmma/pieces/store.cuh"
#include "kernels/wgmma/pipeline.cuh"
#include "layout/wgmma_tile.h"
#include "ptx/dependent_launch.cuh"
#include "ptx/warpgroup.cuh"
#include "ptx/wgmma_tf32.cuh"

namespace mygemm::wgmma {

template <class Config>
class PieceConsumer {
 public:
  MYGEMM_DEVICE PieceConsumer(const Block<Config>& block, int warp, int lane)
      : block_(block), warp_(warp), lane_(lane) {}

  MYGEMM_DEVICE void run() {
    ptx::wait_for_previous_kernel();
    for (unsigned index = block_.cluster; block_.has_job(index); index = block_.next(index)) {
      const Job job = block_.job(index);
      const int stages = job.steps * Config::kStagesPerStep;
      Sums sums;
      if constexpr (kScheme == Scheme::tf32) {
        multiply(sums, stages);
      } else {
        multiply_in_short_sums(sums, stages);
      }
      PairStore<Config>(block_.arguments.setup, job, warp_ * kWarpRows, ptx::fresh_lane())
          .run(sums);
    }
  }

 private:
  using Scheme = pieces::Scheme;
  using Sums = typename Config::Sums;
  using Planes = layout::PiecePlanes;
  static constexpr Scheme kScheme = Config::kScheme;

  /// The Tensor Cores truncate their sum at every instruction, which would add up to a drift. So
  /// they sum only a stage or two, and CUDA cores, which round, add up those short sums while the
  /// other consumer has the Tensor Cores. There is time for one instruction a sum and no more:
  /// compensated summation would cost a quarter of the speed.
  MYGEMM_DEVICE void multiply_in_short_sums(Sums& sums, int stages) {
    constexpr int kChain = kScheme == Scheme::bf16x6 ? 1 : 2;
    constexpr float kLift = kScheme == Scheme::bf16x6 ? pieces::kBf16Lift * pieces::kBf16Lift : 1;
    static_assert(Config::kStagesPerStep % kChain == 0);
#pragma unroll
    for (float& sum : sums) sum = 0;
#pragma unroll 1
    for (; stages > 0; stages -= kChain) {
      Sums part;
      multiply(part, kChain);
#pragma unroll
      for (int i = 0; i < Config::kTileN / 2; ++i) sums[i] = fmaf(part[i], 1 / kLift, sums[i]);
    }
  }

  MYGEMM_DEVICE void multiply(Sums& sums, int stages) {
    const Pipeline<Config>& pipeline = block_.pipeline;
    int previous_stage = 0;
    int done = 0;
#pragma unroll 1
    do {
      pipeline.wait_full(at_);
      ptx::wgmma_fence();
      issue_stage(sums, /*accumulate=*/done);
      ptx::wgmma_commit();
      // One group stays in flight. The group before it has then finished, and its stage is free.
      if (done > 0) {
        ptx::wgmma_wait<1>();
        pipeline.release(previous_stage, lane_);
      }
      previous_stage = at_.stage;
      at_.advance();
    } while (++done < stages);
    ptx::wgmma_wait<0>();
    ptx::pin_registers(sums);
    pipeline.release(previous_stage, lane_);
  }

  /// The smallest products go first, while the sum is too small for their bits to be cut off.
  MYGEMM_DEVICE void issue_stage(Sums& sums, int accumulate) const {
    constexpr Planes kPlanes = pieces::planes_of(kScheme);
    constexpr Planes kPlanesA = Config::kPlanesA;
    constexpr Planes kPlanesB = Config::kPlanesB;
    const typename Config::Stage& stage = block_.pipeline.shared.stages[at_.stage];
    const std::uint64_t a = kPlanesA.descriptor(ptx::shared_address(stage.a) +
                                                warp_ / 4 * kPlanesA.bytes(kInstructionRows));
    const std::uint64_t b = kPlanesB.descriptor(ptx::shared_address(stage.b));
#pragma unroll
    for (int order = kPlanes.pieces - 1; order >= 0; --order) {
#pragma unroll
      for (int piece = 0; piece <= order; ++piece) {
        if (piece >= kPlanesA.pieces || order - piece >= kPlanesB.pieces) continue;
#pragma unroll
        for (int byte = 0; byte < kPlanes.line_bytes(); byte += Planes::kInstructionBytes) {
          issue(sums, layout::moved(a, piece * kPlanes.plane_bytes() + byte),
                layout::moved(b, (order - piece) * kPlanes.plane_bytes() + byte), accumulate);
          accumulate = 1;
        }
      }
    }
  }

  static MYGEMM_DEVICE void issue(Sums& sums, std::uint64_t a, std::uint64_t b, int accumulate) {
    if constexpr (kScheme == Scheme::tf32) {
      ptx::wgmma_tf32(sums, a, b, accumulate);
    } else {
      using Piece = std::conditional_t<kScheme == Scheme::bf16x6, __nv_bfloat16, __half>;
      ptx::wgmma<Piece, false, false>(sums, a, b, accumulate);
    }
  }

  const Block<Config>& block_;
  int warp_;
  int lane_;
  typename Pipeline<Config>::Position at_;
};

}  // namespace mygemm::wgmma
