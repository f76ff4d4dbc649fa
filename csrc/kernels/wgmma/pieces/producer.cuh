// A producer of pieces: one thread, which has the copy engine bring in one operand's stages.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "kernels/wgmma/pieces/config.cuh"
#include "kernels/wgmma/pipeline.cuh"
#include "kernels/wgmma/producer.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/tma.cuh"

namespace mygemm::wgmma {

template <class Config, Side kSide>
class PieceProducer {
 public:
  MYGEMM_DEVICE explicit PieceProducer(const Block<Config>& block) : block_(block) {}

  MYGEMM_DEVICE void run() {
    const bool in_place =
        Config::kScheme == pieces::Scheme::tf32 && source().packed.planes == nullptr;
    if (in_place) ptx::prefetch_map(source().map);
    ptx::wait_for_previous_kernel();
    ptx::let_next_kernel_start();
    for (unsigned index = block_.cluster; block_.has_job(index); index = block_.next(index)) {
      const Job job = block_.job(index);
      in_place ? load_boxes(job) : load_planes(job);
    }
    // The other block's consumers arrive on this block's barriers, so it must outlive them.
    if (kIsA && block_.pipeline.blocks > 1) {
#pragma unroll 1
      for (int i = 0; i < Config::kStages; ++i, at_.advance()) block_.pipeline.wait_empty(at_);
    }
  }

 private:
  using Planes = layout::PiecePlanes;
  static constexpr bool kIsA = kSide == Side::a;
  static constexpr int kExtent = kIsA ? Config::kTileM : Config::kTileN;
  static constexpr int kGroupBytes = (kIsA ? Config::kPlanesA : Config::kPlanesB).group_bytes();
  static constexpr int kTileGroups = kExtent / Planes::kGroupLines;
  static constexpr std::uint16_t kBothBlocks = 0b11;

  MYGEMM_DEVICE const PieceSource& source() const {
    return kIsA ? block_.arguments.setup.a : block_.arguments.setup.b;
  }
  MYGEMM_DEVICE int entry_of(const Job& job) const {
    return source().packed.entries > 1 ? job.entry : 0;
  }

  /// Calls `load(tile, barrier)` for each of the job's stages, in which `bytes` will arrive.
  template <class Load>
  MYGEMM_DEVICE void for_each_stage(const Job& job, int bytes, Load load) {
    const Pipeline<Config>& pipeline = block_.pipeline;
#pragma unroll 1
    for (int left = job.steps * Config::kStagesPerStep; left > 0; --left, at_.advance()) {
      typename Config::Stage& stage = pipeline.shared.stages[at_.stage];
      pipeline.wait_empty(at_);
      pipeline.expect(pipeline.shared.full[at_.stage], bytes);
      load(kIsA ? stage.a : stage.b, &pipeline.shared.full[at_.stage]);
    }
  }

  /// A tile at the edge is filled only in part, and a pair's second tile may lie wholly outside.
  /// What the rest of the stage holds reaches only outputs that are never stored.
  MYGEMM_DEVICE void load_planes(const Job& job) {
    const pieces::Packed& packed = source().packed;
    const int first_group = (kIsA ? job.row : job.col) / Planes::kGroupLines;
    const int bytes = larger(smaller(packed.groups - first_group, kTileGroups), 0) * kGroupBytes;
    const std::uint32_t share = source().multicast ? bytes / 2 : bytes;
    const int start = source().multicast ? block_.rank * bytes / 2 : 0;
    const int first_step = entry_of(job) * packed.steps + job.k / Planes::kDepth;
    int offset = (first_step * packed.groups + first_group) * kGroupBytes + start;
    for_each_stage(job, bytes, [&](unsigned char* tile, std::uint64_t* barrier) {
      if (source().multicast) {
        cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, tile + start,
                                 packed.planes + offset, share, barrier,
                                 std::uint16_t{kBothBlocks});
      } else if (share > 0) {
        cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, tile,
                                 packed.planes + offset, share, barrier);
      }
      offset += packed.groups * kGroupBytes;
    });
  }

  /// A swizzled box of tf32 lies in shared memory just as the planes of one piece do.
  MYGEMM_DEVICE void load_boxes(const Job& job) {
    const int first_line = source().multicast ? block_.rank * kExtent / 2 : 0;
    const int start = first_line / Planes::kGroupLines * kGroupBytes;
    std::int32_t origin[] = {job.k, (kIsA ? job.row : job.col) + first_line, entry_of(job)};
    for_each_stage(
        job, kTileGroups * kGroupBytes, [&](unsigned char* tile, std::uint64_t* barrier) {
          if (source().multicast) {
            cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global,
                                            tile + start, &source().map, origin, barrier,
                                            std::uint16_t{kBothBlocks});
          } else {
            cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, tile,
                                            &source().map, origin, barrier);
          }
          origin[0] += Planes::kDepth;
        });
  }

  const Block<Config>& block_;
  typename Pipeline<Config>::Position at_;
};

}  // namespace mygemm::wgmma
