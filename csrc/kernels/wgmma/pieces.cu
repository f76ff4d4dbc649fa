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
  const int warp = uniform_warp_index();
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const auto block = Block<Config>::of(arguments);
  block.pipeline.start_initializing(warp);
  block.pipeline.wait_until_initialized();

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
