// wgmma for all but 16-bit operands: the pieces of float32 and complex64, and 8-bit values.
// kernels/prepare/split_fp32/spec.h has the schemes.
//
// The roles and the ring are those of wgmma/kernel.cuh. A block owns one tile after another, and
// each of its consumers 64 rows of it. A stage holds every piece of both operands for 32 of K, so
// six products cost the loads of three; or 128 of K in 8-bit values.
//
// What it gains on tiled: six products on Tensor Cores take under half the time of one on CUDA
// cores, and their sum is rounded once for every 32 terms rather than for each.
#pragma once

#include <type_traits>

#include "kernels/common/dispatch.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/hopper/pieces/byte_store.cuh"
#include "kernels/hopper/pieces/multiplier.cuh"
#include "kernels/hopper/pieces/pair_store.cuh"
#include "kernels/hopper/pieces/producer.cuh"

namespace mygemm::hopper {

template <class Config>
MYGEMM_DEVICE void consume_pieces(const Block<Config>& block, int warp, int lane) {
  using Store = std::conditional_t<Config::kIs8Bit, ByteStore<Config>, PairStore<Config>>;
  PieceMultiplier<Config> multiplier(block, warp, lane);
  ptx::wait_for_previous_kernel();
  if (Config::stands_down(block.arguments.setup)) return;
  for (unsigned index = block.cluster; block.has_job(index); index = block.next(index)) {
    const Job job = block.job(index);
    const Store store(block, job, warp);
    typename Config::Sums sums;
    multiplier.run(sums, job);
    store.run(sums);
  }
  Store::close();
}

/// The defaults spell the kernel out in a profile.
template <class Config, int kTileM = Config::kTileM, int kTileN = Config::kTileN>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    pieces_kernel(const __grid_constant__ typename Config::Arguments arguments) {
  const int warp = uniform_warp_index();
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const Block<Config> block = Block<Config>::of(arguments);
  block.pipeline.start_initializing(warp);
  block.pipeline.wait_until_initialized();

  if (warp >= Config::kProducerWarp) {
    if constexpr (Config::kTradesRegisters) ptx::shrink_registers<Config::kProducerRegisters>();
    if (warp == Config::kProducerWarp && ptx::elect_one()) {
      PieceProducer<Config, Side::a>(block).run();
    }
    if (warp == Config::kProducerWarp + 1 && ptx::elect_one()) {
      PieceProducer<Config, Side::b>(block).run();
    }
  } else {
    if constexpr (Config::kTradesRegisters) ptx::grow_registers<Config::kConsumerRegisters>();
    consume_pieces(block, warp, lane);
  }
}

/// Instantiates either the 8-bit variants or the others. `outputs` follow the setup in their
/// arguments.
template <bool k8Bit, class... Outputs>
void launch_piece_variant(const Launch& launch, const split_fp32::PackedPair& packed,
                          const Outputs&... outputs) {
  dispatch_index<split_fp32::kVariantCount>(launch.schedule.variant, [&](auto index) {
    using Chosen = PieceConfig<decltype(index)::value>;
    if constexpr (Chosen::kIs8Bit == k8Bit) {
      const typename Chosen::Arguments arguments{prepare_pieces(launch, packed), outputs...};
      const JobList& jobs = arguments.setup.jobs;
      const Grid grid{std::int64_t{jobs.clusters} * jobs.cluster_size, Chosen::kThreads,
                      Chosen::kSharedBytes, jobs.cluster_size};
      launch_kernel<pieces_kernel<Chosen>>(grid, launch.queue, arguments);
    }
  });
}

}  // namespace mygemm::hopper
