// wgmma: Hopper's Tensor Cores, fed by TMA.
//
// A block stays on its SM and does one tile of D after another. Its warps have different jobs: two
// threads, the producers, have TMA fill a pipeline of stages in shared memory; one or two
// consumer warpgroups multiply each stage into their registers, 64 rows to an instruction. A thread
// owns up to 192 sums and never loads an operand.
//
// What it gains on mma: operands go from memory to the Tensor Cores without passing through
// registers, no thread computes an address, and the ring keeps filling during the epilogue. In a
// cluster, two blocks can load the tile that they share once, and up to eight can split K.
#pragma once

#include <cuda/ptx>

#include "kernels/common/dispatch.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/hopper/consumer.cuh"
#include "kernels/hopper/producer.cuh"
#include "kernels/hopper/realigner.cuh"

namespace mygemm::hopper {

/// The defaulted parameters spell the tile out in a profile.
template <class Config, int kTileM = Config::kTileM, int kTileN = Config::kTileN>
__global__ __launch_bounds__(Config::kThreads,
                             Config::kBlocksPerSm) void gemm(const __grid_constant__
                                                             typename Config::Arguments arguments) {
  const int warp = uniform_warp_index();
  const auto block = Block<Config>::of(arguments);
  const Producer<Config, Side::a> producer_a(block);
  const Producer<Config, Side::b> producer_b(block);
  if (warp == Config::kProducerWarp) producer_a.prefetch_maps();
  if (warp == Config::kProducerWarp + 1) producer_b.prefetch_maps();
  if (Config::kCanReduceInCluster && warp == 3) initialize(block.pipeline.shared.received, 1);
  block.pipeline.start_initializing(warp);

  if (warp >= Config::kProducerWarp) {
    if constexpr (Config::kTradesRegisters) ptx::shrink_registers<Config::kProducerRegisters>();
    const Job first = block.job(block.cluster);
    block.pipeline.wait_until_initialized();
    if (warp == Config::kProducerWarp && ptx::elect_one()) producer_a.run(first);
    if (warp == Config::kProducerWarp + 1 && ptx::elect_one()) producer_b.run(first);
  } else if (warp < Config::kConsumerWarps) {
    block.pipeline.wait_until_initialized();
    if constexpr (Config::kTradesRegisters) ptx::grow_registers<Config::kConsumerRegisters>();
    Consumer<Config>(block, warp).run();
  } else if constexpr (Config::kRealigns) {
    ptx::shrink_registers<Config::kRealignerRegisters>();
    block.pipeline.wait_until_initialized();
    realign(block, static_cast<int>(threadIdx.x) % kWarpgroupSize);
  }
}

template <class Element>
void launch_variant(const Launch& launch) {
  dispatch_index<kVariantCount>(launch.schedule.variant, [&](auto index) {
    using Chosen = Config<Element, decltype(index)::value>;
    typename Chosen::Arguments arguments;
    arguments.setup = prepare(launch, arguments.maps_a);
    arguments.epilogue = Epilogue<Element>::of(launch.problem, launch.operands);
    JobList& jobs = arguments.setup.jobs;
    launch_in_parts(jobs, Chosen::kTileM * Chosen::kTileN, [&](std::int64_t blocks) {
      launch_kernel<gemm<Chosen>>(
          {blocks, Chosen::kThreads, Chosen::kSharedBytes, jobs.cluster_size}, launch.queue,
          arguments);
    });
  });
}

}  // namespace mygemm::hopper
