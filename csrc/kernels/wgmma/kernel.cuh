// wgmma: Hopper's Tensor Cores, fed by the copy engine.
//
// A block stays on its SM and does one tile of D after another. Its warps have different jobs: two
// threads, the producers, have the copy engine fill a ring of stages in shared memory; one or two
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
#include "kernels/wgmma/consumer.cuh"
#include "kernels/wgmma/producer.cuh"
#include "kernels/wgmma/realigner.cuh"

namespace mygemm::wgmma {

template <class Config>
__global__ __launch_bounds__(Config::kThreads,
                             Config::kBlocksPerSm) void gemm(const __grid_constant__
                                                             typename Config::Arguments arguments) {
  const Setup& setup = arguments.setup;
  // The shuffle shows the compiler that the index is the same across the warp.
  const int warp = __shfl_sync(0xFFFFFFFF, static_cast<int>(threadIdx.x) / kWarpSize, 0);
  const bool multicast = setup.jobs.multicast != Multicast::none;
  const auto [cluster, rank] = setup.jobs.blocks_per_cluster.divide(static_cast<int>(blockIdx.x));
  const Block<Config> block{
      arguments,
      {ptx::shared_storage<typename Config::Shared>(), setup.jobs.blocks_per_slice(), rank / 2 * 2},
      cluster,
      rank};

  if (warp == 0) block.pipeline.initialize(static_cast<int>(threadIdx.x));
  const Producer<Config, Side::a> producer_a(block);
  const Producer<Config, Side::b> producer_b(block);
  if (warp == Config::kProducerWarp && ptx::elect_one()) {
    producer_a.prefetch_maps();
    producer_b.prefetch_maps();
    if (Config::kTileN >= kStoreColumns && setup.route == Route::tensor_store) {
      ptx::prefetch_map(setup.map_d);
    }
  }
  __syncthreads();
  if (multicast) {
    // Neither block may touch the other's barriers before they exist. The fence in initialize()
    // has already released them to the cluster.
    cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed);
    cuda::ptx::barrier_cluster_wait();
  }

  if (warp >= Config::kProducerWarp) {
    if constexpr (Config::kTradesRegisters) ptx::shrink_registers<Config::kProducerRegisters>();
    if (warp == Config::kProducerWarp && ptx::elect_one()) producer_a.run();
    if (warp == Config::kProducerWarp + 1 && ptx::elect_one()) producer_b.run();
  } else if (warp < Config::kConsumerWarps) {
    if constexpr (Config::kTradesRegisters) ptx::grow_registers<Config::kConsumerRegisters>();
    Consumer<Config>(block, warp).run();
  } else if constexpr (Config::kRealigns) {
    ptx::shrink_registers<Config::kRealignerRegisters>();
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
    const JobList& jobs = arguments.setup.jobs;
    const Grid grid{std::int64_t{jobs.clusters} * jobs.cluster_size, Chosen::kThreads,
                    Chosen::kSharedBytes, jobs.cluster_size};
    launch_kernel<gemm<Chosen>>(grid, launch.queue, arguments);
  });
}

}  // namespace mygemm::wgmma
