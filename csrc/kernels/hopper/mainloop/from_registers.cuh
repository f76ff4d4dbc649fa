// The main loop in which A passes through registers, for a tf32 A that is MN-major. wgmma cannot
// read that from shared memory. layout::FedTile says which rows a thread then has.
#pragma once

#include <cstdint>

#include "kernels/hopper/mainloop/direct.cuh"
#include "layout/fed_tile.h"

namespace mygemm::hopper {

template <class Tile>
struct FromRegisters {
  static_assert(Tile::kRowBlocks == 1);

  /// A's registers are in use until a step's instructions end, so none stays in flight. While this
  /// consumer loads the next, the other has the Tensor Cores.
  template <class Arguments>
  static MYGEMM_DEVICE void run(const Arguments& arguments, const Job& job, Reader<Tile>& reader,
                                typename Tile::Sums& sums) {
    if (arguments.setup.a.major == Major::k) {
      return Direct<Tile, DType::f32>::run(arguments, job, reader, sums);
    }
    using Fed = layout::FedTile;
    constexpr layout::WgmmaTile kTileB{Major::k, Tile::kN, Fed::kElementBytes};
    constexpr int kInstructions = layout::WgmmaTile::kInstructions;
    constexpr int kDepth = Tile::kStepK / kInstructions;
    const int lane = ptx::fresh_lane();
    const int row = Fed::row(reader.warp, lane);
    const int offsets[] = {Fed::offset(row, lane % 4), Fed::offset(row, lane % 4 + 4)};
    int done = 0;
    ptx::define_registers(sums[0]);
#pragma unroll 1
    do {
      const typename Tile::Stage& stage = reader.pipeline.shared.stages[reader.at.stage];
      reader.pipeline.wait_full(reader.at);
      std::uint32_t fragments[kInstructions][4];
#pragma unroll
      for (int i = 0; i < kInstructions; ++i) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const uint2 rows =
              *reinterpret_cast<const uint2*>(stage.a + Fed::offset(0, i * kDepth) + offsets[half]);
          fragments[i][2 * half] = rows.x;
          fragments[i][2 * half + 1] = rows.y;
        }
        ptx::pin_registers(fragments[i]);
      }
      const std::uint64_t b = kTileB.descriptor(ptx::shared_address(stage.b));
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < kInstructions; ++i) {
        ptx::wgmma_tf32(sums[0], fragments[i], layout::moved(b, kTileB.offset(0, i * kDepth)),
                        i > 0 ? 1 : done);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<0>();
      reader.pipeline.release(reader.at.stage, lane);
      reader.at.advance();
    } while (++done < job.steps);
    ptx::pin_registers(sums[0]);
  }
};

}  // namespace mygemm::hopper
