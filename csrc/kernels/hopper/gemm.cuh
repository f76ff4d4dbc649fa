// wgmma: Hopper's Tensor Cores, fed by TMA.
//
// A block is persistent: it stays on its SM and does one tile of D after another. Its warps have
// different roles. Two threads, the producers, have TMA fill a pipeline of stages in shared memory.
// One to three consumer warpgroups multiply each stage into their registers, 64 rows to an
// instruction. A thread owns up to 192 sums.
//
// What it gains on mma: operands go from memory to the Tensor Cores without passing through
// registers, no thread computes an address, and the pipeline keeps filling during the epilogue. In
// a cluster, two blocks can load the tile that they share once, and up to eight can split K.
//
// The kernel is put together from five parts:
//   Scheduler     which tile comes next   scheduler.h, jobs.cuh
//   LoadA, LoadB  how a stage is filled   loads.cuh, gather.cuh; scales.cuh for block scales
//   Mainloop      how it is multiplied    mainloop/
//   Functor       what becomes of a sum   kernels/epilogue/functors.cuh, fused.cuh
#pragma once

#include <cuda.h>

#include "kernels/common/warmup.cuh"
#include "kernels/epilogue/epilogue.cuh"
#include "kernels/hopper/jobs.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/scales.cuh"
#include "kernels/hopper/setup.h"
#include "kernels/hopper/store/cluster_sum.cuh"
#include "kernels/hopper/store/store.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

template <class Tile, class Scheduler, class LoadA, class LoadB, class Functor>
struct Arguments {
  CUtensorMap maps_d[1 + Tile::kKeptFactors];
  typename LoadA::Arguments a;
  typename LoadB::Arguments b;
  Warmup warmup;
  Setup setup;
  Scheduler scheduler;
  Epilogue<Functor> epilogue;
  typename ScaleLoad<Tile>::Arguments scales;
};

/// Whether the operands hold so many outliers that the repair step does the whole product. Ask only
/// after the previous kernel has ended.
template <class Tile, class Arguments>
MYGEMM_DEVICE bool stands_down([[maybe_unused]] const Arguments& arguments) {
  if constexpr (Tile::kHasTerms) return arguments.a.has_too_many() | arguments.b.has_too_many();
  return false;
}

/// One thread keeps one operand's stages full: one for both would set the pace of small tiles. What
/// TMA cannot copy takes whole warps.
template <class Load, class Tile, class Scheduler, class Arguments>
MYGEMM_DEVICE void produce(const Load& load, const Arguments& arguments,
                           const Pipeline<Tile>& pipeline, Jobs<Tile, Scheduler> jobs, Job job) {
  constexpr bool kIsTma = Load::kSide == Side::b || (Load::kSide == Side::a && !Tile::kGathers);
  Cursor<Tile> at;
  bool is_first = true;
  const auto load_steps = [&](int bytes, auto copy) {
    const int end = job.first_step + job.steps;
    int step = job.first_step;
#pragma unroll 1
    do {
      std::uint64_t& arrived = Load::barriers(pipeline.shared)[at.stage];
      pipeline.wait_empty(at);
      if constexpr (kIsTma) expect(arrived, bytes);
      // Inside the loop this follows the loop's set-up, which is then off the path from the
      // previous kernel's end to the first load.
      if (is_first) ptx::wait_for_previous_kernel();
      copy(step, pipeline.shared.stages[at.stage], arrived);
      if (is_first) ptx::let_next_kernel_start();
      // Asked this late, the answer's latency hides under the load's.
      if (is_first && stands_down<Tile>(arguments)) return false;
      is_first = false;
      at.advance();
    } while (++step < end);
    return true;
  };
  while (true) {
    // A block must outlive the copies into it.
    if (!load.open(job, load_steps)) return pipeline.wait_full(at);
    jobs.advance();
    if (!jobs.has_more()) break;
    job = jobs.current();
  }
  if (Load::kSide == (Tile::kGathers ? Side::b : Side::a)) pipeline.outlive_peer(at);
  if constexpr (!kIsTma) {  // A thread must outlive its copies.
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
  }
}

/// The warps after the consumers', of a grouped product. They have no job until it is posted.
template <class LoadA, class LoadB, class Tile, class Arguments>
MYGEMM_DEVICE void produce_groups(const LoadA& load_a, const LoadB& load_b,
                                  const Arguments& arguments, const Pipeline<Tile>& pipeline,
                                  Jobs<Tile, Grouped> jobs, int role) {
  if (role == 2) return jobs.post_all(pipeline);
  pipeline.wait_until_loadable();
  if (!jobs.has_more()) return;
  if (role == 1) {
    if (ptx::elect_one()) produce(load_b, arguments, pipeline, jobs, jobs.current());
  } else if (Tile::kHasBlockScales && role == 3) {
    produce(ScaleLoad<Tile>{arguments.scales}, arguments, pipeline, jobs, jobs.current());
  } else if (Tile::kGathers || ptx::elect_one()) {
    produce(load_a, arguments, pipeline, jobs, jobs.current());
  }
}

/// A warpgroup multiplies the stages as they fill, then stores its rows.
template <class Mainloop, class Functor, class Tile, class Scheduler, class Arguments>
MYGEMM_DEVICE void consume(const Arguments& arguments, const Pipeline<Tile>& pipeline,
                           Jobs<Tile, Scheduler> jobs, int warp) {
  using Output = WarpOutput<Tile, Functor>;
  const Setup& setup = arguments.setup;
  if (warp == 0 && setup.has_map_d && ptx::elect_one()) ptx::prefetch_map(arguments.maps_d[0]);
  if constexpr (Tile::kHasTerms) ptx::wait_for_previous_kernel();
  if (stands_down<Tile>(arguments)) return;

  Reader<Tile> reader{pipeline, warp};
  bool is_next = warp < 4;
  if (!is_next) reader.pass_turn();
  for (; uniform<Tile>(jobs.has_more()); jobs.advance(), is_next ^= Tile::kPingPong) {
    const Job job = uniform<Tile>(jobs.current());
    if (Tile::kPingPong && !is_next) {
      reader.at.skip(job.steps);
      continue;
    }
    // The store's many addresses must not be kept in registers while the sums fill them.
    const auto output = [&] {
      return Output{arguments.maps_d, setup, arguments.epilogue, pipeline.shared, job, warp,
                    ptx::fresh_lane()};
    };
    const Inputs<Output> inputs(output());
    if constexpr (Tile::kReadsFactors) FactorReader(output()).start();
    // Taking turns is also what makes the skip above safe: a barrier that is asked about a lap two
    // ahead of its own would answer for the wrong one.
    if (Tile::kPingPong) reader.wait_for_turn();

    typename Tile::Sums sums;
    Mainloop::run(arguments, job, reader, sums);
    ptx::wait_for_previous_kernel();
    if constexpr (Tile::kCanReduceInCluster) {
      if (setup.jobs.reduces_in_cluster) {
        ClusterSum<Output>(output(), jobs.rank).run(sums);
        break;  // That was this block's only job.
      }
    }
    Store<Output, Scheduler::kMirrors>(output(), inputs).run(sums);
  }
  if (is_next) reader.wait_for_turn();  // No arrival is left open.
  // TMA may still be reading this warp's staging memory.
  if constexpr (Tile::kHasStaging) wait_until_drained(ptx::fresh_lane(), /*both_buffers=*/true);
}

template <class Tile, class Scheduler, class LoadA, class LoadB, class Mainloop, class Functor>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kBlocksPerSm)
    gemm(const __grid_constant__ Arguments<Tile, Scheduler, LoadA, LoadB, Functor> arguments) {
  // The shuffle shows the compiler that the index is the same across the warp.
  const int warp = __shfl_sync(0xFFFFFFFF, static_cast<int>(threadIdx.x) / kWarpSize, 0);
  const Setup& setup = arguments.setup;
  const auto [cluster, rank] = setup.jobs.blocks_per_cluster.divide(static_cast<int>(blockIdx.x));
  const Jobs<Tile, Scheduler> jobs{setup.jobs, arguments.scheduler, rank,
                                   static_cast<unsigned>(setup.jobs.first + cluster)};
  const Pipeline<Tile> pipeline(setup.jobs, rank);

  if (warp >= Tile::kProducerWarp) {
    const LoadA load_a{arguments.a, setup.a, rank};
    const LoadB load_b{arguments.b, setup.b, rank};
    if (warp == Tile::kProducerWarp) load_a.prefetch_maps();
    if (warp == Tile::kProducerWarp + 1) load_b.prefetch_maps();
    pipeline.arrive_in_cluster();
    if constexpr (Tile::kTradesRegisters) ptx::shrink_registers<Tile::kProducerRegisters>();
    if (warp >= Tile::kProducerWarp + Tile::kLoadingWarps) return pipeline.wait_until_initialized();
    if constexpr (Tile::kIsGrouped) {
      produce_groups(load_a, load_b, arguments, pipeline, jobs, warp - Tile::kProducerWarp);
    } else {
      const Job first = jobs.current();
      pipeline.wait_until_loadable();
      if (Tile::kHasBlockScales && warp == Tile::kProducerWarp + 2) {
        produce(ScaleLoad<Tile>{arguments.scales}, arguments, pipeline, jobs, first);
      } else {
        if (!ptx::elect_one()) return;
        warp == Tile::kProducerWarp ? produce(load_a, arguments, pipeline, jobs, first)
                                    : produce(load_b, arguments, pipeline, jobs, first);
      }
      pipeline.finish_loading();
    }
  } else if (warp < Tile::kConsumerWarps) {
    pipeline.initialize(warp);
    pipeline.arrive_in_cluster();
    if (Tile::kWarmsUp) arguments.warmup.template start<Tile::kConsumerWarps * kWarpSize>();
    pipeline.wait_until_initialized();
    if constexpr (Tile::kTradesRegisters) ptx::grow_registers<Tile::kConsumerRegisters>();
    consume<Mainloop, Functor>(arguments, pipeline, jobs, warp);
  } else if constexpr (Tile::kRealigns) {
    pipeline.arrive_in_cluster();
    ptx::shrink_registers<Tile::kRealignerRegisters>();
    pipeline.wait_until_initialized();
    LoadA::realign(setup, pipeline, jobs);
  }
}

}  // namespace mygemm::hopper
