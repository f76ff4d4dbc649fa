// The consumers: warpgroups that multiply the stages as they fill, then store their rows.
#pragma once

#include <cstdint>

#include "kernels/hopper/cluster_sum.cuh"
#include "kernels/hopper/finisher.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/store_activated.cuh"
#include "kernels/hopper/store_narrow.cuh"
#include "kernels/hopper/store_transposed.cuh"
#include "kernels/hopper/store_wide.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/warpgroup.cuh"
#include "ptx/wgmma.cuh"

namespace mygemm::hopper {

template <class Config>
class Consumer {
 public:
  MYGEMM_DEVICE Consumer(const Block<Config>& block, int warp) : block_(block), warp_(warp) {}

  MYGEMM_DEVICE void run() {
    const Setup& setup = block_.arguments.setup;
    if (warp_ == 0 && setup.stores_by_tma && ptx::elect_one()) ptx::prefetch_map(setup.map_d);
    int turn = 0;
    for (unsigned index = block_.cluster; block_.has_job(index); index = block_.next(index)) {
      const Job job = block_.job(index);
      if (Config::kPingPong && turn++ % 2 != warpgroup()) {
        at_.skip(job.steps);
        continue;
      }
      output_of(job).prefetch_c();
      const Bias<Config> bias(output_of(job));
      // Taking turns is also what makes the skip above safe: a barrier that is asked about a lap
      // two ahead of its own would answer for the wrong one.
      if (Config::kPingPong && turn > 1)
        ptx::barrier_sync(kTurnBarrier + warpgroup(), kTurnThreads);
      typename Config::Sums sums;
      multiply(sums, job.steps, Config::kPingPong && block_.has_job(block_.next(index)));
      ptx::wait_for_previous_kernel();
      if constexpr (Config::kCanReduceInCluster) {
        if (setup.jobs.reduces_in_cluster) {
          ClusterSum<Config>(block_, output_of(job), warp_).run(sums);
          return;  // That was this block's only job.
        }
      }
      store(sums, output_of(job), bias);
    }
    // TMA may still be reading this warp's staging memory.
    wait_until_drained(ptx::fresh_lane(), /*both_buffers=*/true);
  }

 private:
  using Major = layout::Major;
  static constexpr int kTurnThreads = 2 * kWarpgroupSize;

  MYGEMM_DEVICE int warpgroup() const { return warp_ / 4; }

  /// Within the tile.
  MYGEMM_DEVICE int first_row() const {
    return Config::kConsumersPerTile == 1 ? 0 : warpgroup() * Config::kConsumerRows;
  }

  /// The epilogue's many addresses must not be kept in registers while the sums fill them.
  MYGEMM_DEVICE WarpOutput<Config> output_of(const Job& job) const {
    return {block_.arguments, block_.pipeline.shared.staging[warp_], job,
            first_row() + warp_ % 4 * kWarpRows, ptx::fresh_lane()};
  }

  /// Operand order is part of the instruction, so the loop exists four times. Choosing here rather
  /// than among four kernels lets them share the epilogue, which is most of the code.
  MYGEMM_DEVICE void multiply(typename Config::Sums& sums, int steps, bool pass_turn) {
    const Setup& setup = block_.arguments.setup;
    if (setup.a.major == Major::k && setup.b.major == Major::k) {
      multiply<Major::k, Major::k>(sums, steps, pass_turn);
    } else if (setup.a.major == Major::k) {
      multiply<Major::k, Major::mn>(sums, steps, pass_turn);
    } else if (setup.b.major == Major::k) {
      multiply<Major::mn, Major::k>(sums, steps, pass_turn);
    } else {
      multiply<Major::mn, Major::mn>(sums, steps, pass_turn);
    }
  }

  template <Major kMajorA, Major kMajorB>
  MYGEMM_DEVICE void multiply(typename Config::Sums& sums, int steps, bool pass_turn) {
    constexpr layout::WgmmaTile kTileA{kMajorA, Config::kTileM};
    constexpr layout::WgmmaTile kTileB{kMajorB, Config::kTileN};
    const Pipeline<Config>& pipeline = block_.pipeline;
    const typename Config::Stage& first = pipeline.shared.stages[0];
    const std::uint64_t first_a =
        kTileA.descriptor(ptx::shared_address(first.a) + kTileA.offset(first_row(), 0));
    const std::uint64_t first_b = kTileB.descriptor(ptx::shared_address(first.b));

    const int lane = ptx::fresh_lane();
    int previous_stage = 0;
    int step = 0;
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) ptx::define_registers(sums[i]);
#pragma unroll 1
    do {
      const int stage_offset = at_.stage * static_cast<int>(sizeof(typename Config::Stage));
      const std::uint64_t a = layout::moved(first_a, stage_offset);
      const std::uint64_t b = layout::moved(first_b, stage_offset);
      pipeline.wait_full(at_);
      ptx::wgmma_fence();
#pragma unroll
      for (int k = 0; k < kTileK; k += layout::WgmmaTile::kInstructionDepth) {
#pragma unroll
        for (int i = 0; i < Config::kRowBlocks; ++i) {
#pragma unroll
          for (int col = 0; col < Config::kTileN; col += Config::kInstructionCols) {
            ptx::wgmma<typename Config::Element, kMajorA == Major::mn, kMajorB == Major::mn>(
                reinterpret_cast<float(&)[Config::kInstructionCols / 2]>(sums[i][col / 2]),
                layout::moved(a, kTileA.offset(i * kInstructionRows, k)),
                layout::moved(b, kTileB.offset(col, k)), k > 0 ? 1 : step);
          }
        }
      }
      ptx::wgmma_commit();
      if constexpr (Config::kRealigns) {
        // Realigning lengthens a stage's round trip, so it is best to free the stage at once.
        ptx::wgmma_wait<0>();
        pipeline.release(at_.stage, lane);
      } else {
        // One group stays in flight, so the Tensor Cores never wait for this warp. The group before
        // it has then finished, and its stage is free.
        ptx::wgmma_wait<1>();
        pipeline.release(previous_stage, lane, step > 0);
        previous_stage = at_.stage;
      }
      at_.advance();
    } while (++step < steps);

    if (pass_turn) ptx::barrier_arrive(kTurnBarrier + 1 - warpgroup(), kTurnThreads);
    ptx::wgmma_wait<0>();
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) ptx::pin_registers(sums[i]);
    if (!Config::kRealigns) pipeline.release(previous_stage, lane);
  }

  MYGEMM_DEVICE void store(typename Config::Sums& sums, const WarpOutput<Config>& output,
                           const Bias<Config>& bias) const {
    const Route route = block_.arguments.setup.route;
    if (route == Route::general) return WideStore<Config>{output}.run(sums);
    const Activation activation = output.epilogue().activation;
    const bool activates_late = Config::kPingPong && Config::kTileN % kStoreColumns == 0 &&
                                route == Route::tensor_store && activation != Activation::none;
    Finisher<Config>{output, bias}.run(sums, activates_late ? Activation::none : activation);
    if (activates_late) {
      if constexpr (Config::kPingPong) activate_and_store(sums, output);
    } else if (route == Route::tensor_store) {
      NarrowStore<Config, true>{output}.run(sums);
    } else if (route == Route::transposed) {
      TransposedStore<Config>{output, warp_}.run(sums);
    } else {
      NarrowStore<Config, false>{output}.run(sums);
    }
  }

  const Block<Config>& block_;
  int warp_;
  typename Pipeline<Config>::Position at_;
};

}  // namespace mygemm::hopper
