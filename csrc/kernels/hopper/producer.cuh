// The producers: a thread for A and one for B, which keep the ring full by telling TMA
// what to load. One thread for both would set the pace of small tiles.
#pragma once

#include <cstdint>

#include "kernels/hopper/pipeline.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/tma.cuh"

namespace mygemm::hopper {

enum class Side : std::uint8_t { a, b };

template <class Config, Side kSide>
class Producer {
 public:
  MYGEMM_DEVICE explicit Producer(const Block<Config>& block) : block_(block) {}

  /// Called by a whole warp.
  MYGEMM_DEVICE void prefetch_maps() const {
    if (!ptx::elect_one()) return;
    for (int i = 0; i < (kSkewed ? layout::SkewedTile::kPhases : 1); ++i) {
      ptx::prefetch_map(maps()[i]);
    }
  }

  MYGEMM_DEVICE void run(const Job& first) const {
    source().major == Major::k ? run<Major::k>(first) : run<Major::mn>(first);
  }

 private:
  using Major = layout::Major;
  using Position = typename Pipeline<Config>::Position;
  static constexpr bool kIsA = kSide == Side::a;
  static constexpr bool kSkewed = kIsA && Config::kRealigns;
  static constexpr int kExtent = kIsA ? Config::kTileM : Config::kTileN;

  MYGEMM_DEVICE const Setup& setup() const { return block_.arguments.setup; }
  MYGEMM_DEVICE const Source& source() const { return kIsA ? setup().a : setup().b; }
  MYGEMM_DEVICE const CUtensorMap* maps() const {
    return kIsA ? block_.arguments.maps_a : &setup().map_b;
  }

  template <Major kMajor>
  MYGEMM_DEVICE void run(Job job) const {
    // The previous kernel may still be writing either operand, so nothing can be loaded yet. But L2
    // is coherent: fetching into it is harmless, and keeps memory busy between the two kernels.
    prefetch<kMajor>(job);

    unsigned index = block_.cluster;
    Position at;
    while (true) {
      if (!kSkewed && source().multicast) {
        load<kMajor, true>(job, at);
      } else {
        load<kMajor, false>(job, at);
      }
      index = block_.next(index);
      if (!block_.has_job(index)) break;
      job = block_.job(index);
    }

    ptx::let_next_kernel_start();
    if (kIsA) block_.pipeline.outlive_peer(at);
  }

  /// The clusters that read one tile at the same time take its steps in turn.
  template <Major kMajor>
  MYGEMM_DEVICE void prefetch(const Job& job) const {
    const layout::Divisor& sharers = source().sharers;
    const int across = kIsA ? job.col / Config::kTileN : job.row / Config::kTileM;
#pragma unroll 1
    for (int step = sharers.divide(source().multicast ? across / 2 : across).remainder;
         step < smaller(job.steps, source().lookahead); step += static_cast<int>(sharers.divisor)) {
      for_each_box<kMajor>(job, step, [](const CUtensorMap& map, ptx::BoxOrigin origin, int) {
        ptx::prefetch_box_to_l2(map, origin);
      });
    }
  }

  template <Major kMajor, bool kMulticast>
  MYGEMM_DEVICE void load(const Job& job, Position& at) const {
    if (!kSkewed && source().read_once) {
      load<kMajor, kMulticast, ptx::Reuse::once>(job, at);
    } else {
      load<kMajor, kMulticast, ptx::Reuse::often>(job, at);
    }
  }

  template <Major kMajor, bool kMulticast, ptx::Reuse kReuse>
  MYGEMM_DEVICE void load(const Job& job, Position& at) const {
    const Pipeline<Config>& pipeline = block_.pipeline;
#pragma unroll 1
    for (int step = 0; step < job.steps; ++step, at.advance()) {
      typename Config::Stage& stage = pipeline.shared.stages[at.stage];
      unsigned char* tile = kIsA ? stage.a : stage.b;
      std::uint64_t* arrived = (kSkewed ? pipeline.shared.landed : pipeline.shared.full) + at.stage;
      pipeline.wait_empty(at);
      pipeline.expect(*arrived, source().bytes);
      // Only the first job needs this. Inside the loop it follows the loop's set-up, which is then
      // off the path from the previous kernel's end to the first load.
      if (step == 0) ptx::wait_for_previous_kernel();
      for_each_box<kMajor>(job, step,
                           [&](const CUtensorMap& map, ptx::BoxOrigin origin, int offset) {
                             ptx::load_box<kMulticast, kReuse>(tile + offset, map, origin, arrived,
                                                               pipeline.first_block);
                           });
      if (step == 0 && !setup().holds_next_kernel) ptx::let_next_kernel_start();
    }
  }

  /// Calls `visit(map, origin, offset in the tile)` for this block's boxes of one step.
  template <Major kMajor, class Visitor>
  MYGEMM_DEVICE void for_each_box(const Job& job, int step, Visitor visit) const {
    const int entry = source().batched ? job.entry : 0;
    const int mn = kIsA ? job.row : job.col;
    const int k = job.k + step * kTileK;
    const int along_line = kMajor == Major::k ? k : mn;
    const int line = kMajor == Major::k ? mn : k;
    if constexpr (kSkewed) {
      constexpr layout::SkewedTile kTile{kMajor};
#pragma unroll
      for (int phase = 0; phase < kTile.kPhases; ++phase) {
        visit(maps()[phase], {along_line, line / kTile.kPhases, entry}, phase * kTile.box_bytes());
      }
    } else {
      constexpr layout::WgmmaTile kTile{kMajor, kExtent};
      const int first_line = source().multicast ? block_.rank % 2 * source().box_lines : 0;
#pragma unroll
      for (int box = 0; box < kTile.bytes() / kTile.box_bytes(); ++box) {
        if (box > 0 && box >= source().boxes) break;
        visit(*maps(), {along_line + box * kTile.line_elements(), line + first_line, entry},
              box * kTile.box_bytes() + first_line * kTile.line_bytes());
      }
    }
  }

  const Block<Config>& block_;
};

}  // namespace mygemm::hopper
