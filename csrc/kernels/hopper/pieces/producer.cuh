// A producer of pieces: one thread, which has TMA bring in one operand's stages.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "kernels/hopper/pieces/config.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/producer.cuh"
#include "layout/fed_tile.h"
#include "ptx/dependent_launch.cuh"
#include "ptx/tma.cuh"

namespace mygemm::hopper {

template <class Config, Side kSide>
class PieceProducer {
 public:
  MYGEMM_DEVICE explicit PieceProducer(const Block<Config>& block) : block_(block) {}

  MYGEMM_DEVICE void run() {
    const bool in_place = Config::kIs8Bit || (Config::kScheme == split_fp32::Scheme::tf32 &&
                                              source().packed.planes == nullptr);
    if (in_place) prefetch(block_.job(block_.cluster));
    ptx::wait_for_previous_kernel();
    if (Config::stands_down(block_.arguments.setup)) return;
    for (unsigned index = block_.cluster; block_.has_job(index); index = block_.next(index)) {
      const Job job = block_.job(index);
      in_place ? load_boxes(job) : load_planes(job);
    }
    if (kIsA) block_.pipeline.outlive_peer(at_);
  }

 private:
  using Planes = layout::TermPlanes;
  using FedTile = layout::FedTile;
  static constexpr bool kIsA = kSide == Side::a;
  static constexpr int kExtent = kIsA ? Config::kTileM : Config::kTileN;
  static constexpr int kGroupBytes = (kIsA ? Config::kPlanesA : Config::kPlanesB).group_bytes();
  static constexpr int kTileGroups = kExtent / Planes::kGroupRows;
  static constexpr std::uint16_t kBothBlocks = 0b11;

  MYGEMM_DEVICE const PieceSource& source() const {
    return kIsA ? block_.arguments.setup.a : block_.arguments.setup.b;
  }
  MYGEMM_DEVICE int entry_of(const Job& job) const { return source().batched ? job.entry : 0; }
  static MYGEMM_DEVICE int stages_of(const Job& job) { return job.steps * Config::kStagesPerStep; }

  /// Calls `load(index, tile, barrier)` for each of the job's stages, in which `bytes` will arrive.
  template <class Load>
  MYGEMM_DEVICE void for_each_stage(const Job& job, int bytes, Load load) {
    const Pipeline<Config>& pipeline = block_.pipeline;
#pragma unroll 1
    for (int index = 0; index < stages_of(job); ++index, at_.advance()) {
      typename Config::Stage& stage = pipeline.shared.stages[at_.stage];
      pipeline.wait_empty(at_);
      if (index == block_.arguments.setup.next_kernel_stage) ptx::let_next_kernel_start();
      pipeline.expect(pipeline.shared.full[at_.stage], bytes);
      load(index, kIsA ? stage.a : stage.b, &pipeline.shared.full[at_.stage]);
    }
  }

  /// A tile at the edge is filled only in part, and a pair's second tile may lie wholly outside.
  /// What the rest of the stage holds reaches only outputs that are never stored.
  MYGEMM_DEVICE void load_planes(const Job& job) {
    const split_fp32::Packed& packed = source().packed;
    const int first_group = (kIsA ? job.row : job.col) / Planes::kGroupRows;
    const int bytes = larger(smaller(packed.groups - first_group, kTileGroups), 0) * kGroupBytes;
    const std::uint32_t share = source().multicast ? bytes / 2 : bytes;
    const int start = source().multicast ? block_.rank * bytes / 2 : 0;
    const int first_step = entry_of(job) * packed.steps + job.k / Planes::kDepth;
    const int first = (first_step * packed.groups + first_group) * kGroupBytes + start;
    for_each_stage(job, bytes, [&](int index, unsigned char* tile, std::uint64_t* barrier) {
      const unsigned char* from = packed.planes + (first + index * packed.groups * kGroupBytes);
      if (source().multicast) {
        cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, tile + start,
                                 from, share, barrier, std::uint16_t{kBothBlocks});
      } else if (share > 0) {
        cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, tile, from,
                                 share, barrier);
      }
    });
  }

  /// Calls `visit(origin, offset in the tile)` for this block's boxes of one stage. A swizzled box
  /// along K lies in shared memory just as the planes of one piece do.
  template <class Visitor>
  MYGEMM_DEVICE void for_each_box(const Job& job, int index, Visitor visit) const {
    constexpr int kLineBytes = Config::kPlanesA.line_bytes();
    const int first_line = source().multicast ? block_.rank * source().box_lines : 0;
    const int mn = kIsA ? job.row : job.col;
    const int k = Config::kIs8Bit ? 2 * job.k + index * kLineBytes : job.k + index * Planes::kDepth;
    if (kIsA && !Config::kIs8Bit && source().is_fed) {
#pragma unroll
      for (int box = 0; box < kExtent / FedTile::kBoxSide; ++box) {
        if (box >= source().boxes) break;
        visit({mn + box * FedTile::kBoxSide, k + first_line, entry_of(job)},
              box * FedTile::kBoxBytes + first_line * kLineBytes);
      }
    } else {
      visit({k, mn + first_line, entry_of(job)}, first_line * kLineBytes);
    }
  }

  /// The previous kernel may still be writing the operand, but fetching into L2 is harmless.
  MYGEMM_DEVICE void prefetch(const Job& job) const {
    ptx::prefetch_map(source().map);
    const int first = source().takes_turns ? block_.cluster : 0;
    const int end = smaller(source().takes_turns ? first + 1 : source().lookahead, stages_of(job));
#pragma unroll 1
    for (int index = first; index < end; ++index) {
      for_each_box(job, index, [&](ptx::BoxOrigin origin, int) {
        ptx::prefetch_box_to_l2(source().map, origin);
      });
    }
  }

  MYGEMM_DEVICE void load_boxes(const Job& job) {
    if (source().multicast) {
      load_boxes<true, ptx::Reuse::often>(job);
    } else if (source().read_once) {
      load_boxes<false, ptx::Reuse::once>(job);
    } else {
      load_boxes<false, ptx::Reuse::often>(job);
    }
  }

  template <bool kMulticast, ptx::Reuse kReuse>
  MYGEMM_DEVICE void load_boxes(const Job& job) {
    for_each_stage(
        job, source().bytes, [&](int index, unsigned char* tile, std::uint64_t* barrier) {
          for_each_box(job, index, [&](ptx::BoxOrigin origin, int offset) {
            ptx::load_box<kMulticast, kReuse>(tile + offset, source().map, origin, barrier);
          });
        });
  }

  const Block<Config>& block_;
  typename Pipeline<Config>::Position at_;
};

}  // namespace mygemm::hopper
