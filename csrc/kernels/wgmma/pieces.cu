// wgmma on the pieces of float32 and complex64 operands; kernels/pieces/spec.h has the schemes.
//
// The roles and the ring are those of kernel.cuh. A block owns one tile after another, and each of
// its two consumers 64 rows of it. A stage holds every piece of both operands for 32 of K, so six
// products cost the loads of three.
//
// What it gains on tiled: six products on Tensor Cores take under half the time of one on CUDA
// cores, and their sum is rounded once for every 32 terms rather than for each.
#include <cuda/ptx>

#include "kernels/common/dispatch.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/wgmma/pieces/consumer.cuh"
#include "kernels/wgmma/pieces/producer.cuh"

namespace mygemm::wgmma {
namespace {

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, 1)
    pieces_kernel(const __grid_constant__ typename Config::Arguments arguments) {
  // The shuffle shows the compiler that the index is the same across the warp.
  const int warp = __shfl_sync(0xFFFFFFFF, static_cast<int>(threadIdx.x) / kWarpSize, 0);
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const bool multicast = arguments.setup.jobs.multicast != Multicast::none;
  const Block<Config> block{arguments,
                            {ptx::shared_storage<typename Config::Shared>(), multicast ? 2 : 1},
                            static_cast<int>(cuda::ptx::get_sreg_clusterid_x()),
                            static_cast<int>(cuda::ptx::get_sreg_cluster_ctarank())};

  if (warp == 0) block.pipeline.initialize(lane);
  __syncthreads();
  if (multicast) {
    // Neither block may touch the other's barriers before they exist.
    cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed);
    cuda::ptx::barrier_cluster_wait();
  }

  if (warp >= Config::kProducerWarp) {
    ptx::shrink_registers<Config::kProducerRegisters>();
    if (warp == Config::kProducerWarp && ptx::elect_one()) {
      PieceProducer<Config, Side::a>(block).run();
    }
    if (warp == Config::kProducerWarp + 1 && ptx::elect_one()) {
      PieceProducer<Config, Side::b>(block).run();
    }
  } else {
    ptx::grow_registers<Config::kConsumerRegisters>();
    PieceConsumer<Config>(block, warp, lane).run();
  }
}

}  // namespace

void launch_pieces(const Launch& launch, const pieces::PackedPair& packed) {
  dispatch_index<pieces::kVariantCount>(launch.schedule.variant, [&](auto index) {
    using Chosen = PieceConfig<decltype(index)::value>;
    const typename Chosen::Arguments arguments{prepare_pieces(launch, packed)};
    const JobList& jobs = arguments.setup.jobs;
    const Grid grid{std::int64_t{jobs.clusters} * jobs.cluster_size, Chosen::kThreads,
                    Chosen::kSharedBytes, jobs.cluster_size};
    launch_kernel<pieces_kernel<Chosen>>(grid, launch.queue, arguments);
  });
}

}  // namespace mygemm::wgmma
