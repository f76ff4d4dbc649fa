// The ways to fill one operand's part of a stage. Each is used by one producer, and has
//   Arguments, arguments()  what it needs of the host,
//   barriers()              where its bytes are counted,
//   prefetch_maps()         for the whole warp to call first, if it loads an operand,
//   open(job, loop)         which returns loop(bytes of a step, copy(step, stage, barrier)).
#pragma once

#include <algorithm>
#include <cstdint>
#include <cuda/ptx>
#include <type_traits>

#include "kernels/common/chunk.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/setup.h"
#include "layout/weight.h"
#include "ptx/tma.cuh"

namespace mygemm::hopper {

using layout::Major;

/// Returns `visit(std::bool_constant<value>{})`. A loop inside it exists twice, without the test.
template <class Visitor>
MYGEMM_DEVICE auto as_constant(bool value, Visitor visit) {
  return value ? visit(std::true_type{}) : visit(std::false_type{});
}

/// What the loads through tensor maps share. Their Boxes say which ones make up a step.
template <class Tile, Side kOwnSide, int kMaps, class Boxes>
struct ThroughMaps {
  static constexpr Side kSide = kOwnSide;
  static constexpr bool kIsA = kSide == Side::a;

  struct Arguments {
    CUtensorMap maps[kMaps];
  };

  const Arguments& own;
  const Source& source;
  int rank;

  MYGEMM_DEVICE ThroughMaps(const Arguments& own_arguments, const Source& own_source, int own_rank)
      : own(own_arguments), source(own_source), rank(own_rank) {}

  static Arguments arguments(const Prepared& prepared) {
    Arguments result;
    std::copy_n(kIsA ? prepared.maps_a : prepared.maps_b, kMaps, result.maps);
    return result;
  }

  static MYGEMM_DEVICE std::uint64_t* barriers(typename Tile::Shared& shared) {
    return Boxes::kSkewed ? shared.landed : shared.full;
  }

  MYGEMM_DEVICE void prefetch_maps() const {
    if (!ptx::elect_one()) return;
    for (const CUtensorMap& map : own.maps) ptx::prefetch_map(map);
  }

  template <class Loop>
  MYGEMM_DEVICE bool open(const Job& job, Loop loop) const {
    return with_major([&](auto major) {
      return as_constant(
          !Boxes::kSkewed && !Tile::kDecodes && source.multicast, [&](auto multicast) {
            return as_constant(!Boxes::kSkewed && source.read_once, [&](auto once) {
              return loop(source.bytes, [&](int step, typename Tile::Stage& stage,
                                            std::uint64_t& barrier) {
                for_each_box<decltype(major)::value>(
                    job, step, decltype(multicast)::value,
                    [&](int map, ptx::BoxOrigin origin, int offset) {
                      ptx::load_box<decltype(multicast)::value,
                                    decltype(once)::value ? ptx::Reuse::once : ptx::Reuse::often>(
                          (kIsA ? stage.a : stage.b) + offset, own.maps[map], origin, &barrier,
                          rank & -2);
                    });
              });
            });
          });
    });
  }

 private:
  template <class Visitor>
  MYGEMM_DEVICE bool with_major(Visitor visit) const {
    if constexpr (kIsA ? Tile::kMath == Math::half || Tile::kFeedsA
                       : Tile::kMath == Math::half && kMaps == 1) {
      if (source.major == Major::mn) return visit(std::integral_constant<Major, Major::mn>{});
    }
    return visit(std::integral_constant<Major, Major::k>{});
  }

  /// Calls `visit(map, origin, offset in the stage)` for this block's boxes of one step.
  template <Major kMajor, class Visitor>
  MYGEMM_DEVICE void for_each_box(const Job& job, int step, bool multicast, Visitor visit) const {
    const int mn = kIsA ? job.row : job.col;
    const int k = (Tile::kIsGrouped && !Tile::kTrims ? job.first_k : 0) + step * Tile::kStepK;
    ptx::BoxOrigin origin{kMajor == Major::k ? k : mn, kMajor == Major::k ? mn : k,
                          source.batched ? job.entry : 0};
    if (Tile::kIsGrouped && !Tile::kCutsN && (kIsA || (kMajor == Major::mn && source.ragged))) {
      origin = ptx::BoxOrigin::ragged(origin.along_line, origin.line,
                                      Tile::kTrims ? job.row_end : job.end);
    }
    Boxes::template for_each<kMajor>(source, multicast ? (rank & 1) * source.box_lines : 0, origin,
                                     visit);
  }
};

/// kMatrices of layout::WgmmaTile, one after another.
template <int kExtent, int kElementBytes, int kMatrices>
struct SwizzledBoxes {
  static constexpr bool kSkewed = false;

  template <Major kMajor, class Visitor>
  static MYGEMM_DEVICE void for_each(const Source& source, int first_line, ptx::BoxOrigin origin,
                                     Visitor visit) {
    constexpr layout::WgmmaTile kTile{kMajor, kExtent, kElementBytes};
#pragma unroll
    for (int matrix = 0; matrix < kMatrices; ++matrix) {
#pragma unroll
      for (int box = 0; box < kTile.bytes() / kTile.box_bytes(); ++box) {
        if (box > 0 && box >= source.boxes) break;
        visit(matrix,
              {origin.along_line + box * kTile.line_elements(), origin.line + first_line,
               origin.entry, origin.is_ragged},
              matrix * kTile.bytes() + box * kTile.box_bytes() + first_line * kTile.line_bytes());
      }
    }
  }
};

/// An aligned operand, as wgmma reads it. With two matrices, the gate and up share the tile.
template <class Tile, Side kSide, int kMatrices = 1>
using Tma = ThroughMaps<Tile, kSide, kMatrices,
                        SwizzledBoxes<kSide == Side::a ? Tile::kM : Tile::kOutputCols,
                                      layout::WgmmaTile::kDepthBytes / Tile::kStepK, kMatrices>>;

/// The data and the scales. Both maps count 16-bit units.
template <class Tile>
struct WeightBoxes {
  static constexpr bool kSkewed = false;

  template <Major, class Visitor>
  static MYGEMM_DEVICE void for_each(const Source& source, int /*first_line*/,
                                     ptx::BoxOrigin origin, Visitor visit) {
    constexpr int kRows = Tile::kWeightBits == 4 ? layout::kPackedRows : 1;
    const int k = origin.along_line;
    visit(0,
          {k / kWeightTileK * (kRows * kWeightTileK * Tile::kWeightBits / 16), origin.line / kRows,
           origin.entry},
          0);
    visit(1, {2 * origin.line, k >> source.group_shift, origin.entry}, Tile::kWeightBytes);
  }
};

/// A quantised weight as it is stored, for the consumers to decode.
template <class Tile>
using Weights = ThroughMaps<Tile, Side::a, 2, WeightBoxes<Tile>>;

template <class Tile>
struct DeepBoxes {
  static constexpr bool kSkewed = false;

  template <Major, class Visitor>
  static MYGEMM_DEVICE void for_each(const Source& /*source*/, int /*first_line*/,
                                     ptx::BoxOrigin origin, Visitor visit) {
    constexpr layout::WgmmaTile kTile{Major::k, Tile::kN};
    visit(0, origin, 0);
    origin.along_line += kTile.depth();
    visit(0, origin, kTile.bytes());
  }
};

/// The B that meets it: two layout::WgmmaTile, one after the other along K.
template <class Tile>
using Deep = ThroughMaps<Tile, Side::b, 1, DeepBoxes<Tile>>;

struct SkewedBoxes {
  static constexpr bool kSkewed = true;

  template <Major kMajor, class Visitor>
  static MYGEMM_DEVICE void for_each(const Source& /*source*/, int /*first_line*/,
                                     ptx::BoxOrigin origin, Visitor visit) {
    constexpr layout::SkewedTile kTile{kMajor};
    origin.line /= kTile.kPhases;
#pragma unroll
    for (int phase = 0; phase < kTile.kPhases; ++phase)
      visit(phase, origin, phase * kTile.box_bytes());
  }
};

/// A 16-bit A at any address or pitch. It lands as a layout::SkewedTile, which a warpgroup of its
/// own turns, in place, into one that wgmma reads.
template <class Tile>
struct Realign : ThroughMaps<Tile, Side::a, layout::SkewedTile::kPhases, SkewedBoxes> {
  using Realign::ThroughMaps::ThroughMaps;

  template <class Jobs>
  static MYGEMM_DEVICE void realign(const Setup& setup, const Pipeline<Tile>& pipeline, Jobs jobs) {
    using layout::SkewedTile;
    static_assert(SkewedTile::kExtent == Tile::kM && SkewedTile::kRuns == kWarpgroupSize);
    const int thread = static_cast<int>(threadIdx.x) % kWarpgroupSize;
    const SkewedTile::Run run = SkewedTile{setup.a.major}.run(thread);
    const int skew = setup.skew_bytes[run.phase];

    for (Cursor<Tile> at; jobs.has_more(); jobs.advance()) {
      for (int steps = jobs.current().steps; steps > 0; --steps, at.advance()) {
        unsigned char* tile = pipeline.shared.stages[at.stage].a;
        pipeline.wait_landed(at);
        Chunk chunks[SkewedTile::kRunChunks + 1];
#pragma unroll
        for (int i = 0; i <= SkewedTile::kRunChunks; ++i) {
          chunks[i] = load_chunk(tile + run.source + i * kVectorBytes);
        }
        // A run's new place overlaps other runs' old ones.
        ptx::barrier_sync(kRealignBarrier, kWarpgroupSize);
#pragma unroll
        for (int i = 0; i < SkewedTile::kRunChunks; ++i) {
          store_chunk(tile + layout::swizzled_128(run.line, i),
                      shifted_chunk(chunks[i], chunks[i + 1], skew));
        }
        // wgmma reads through the asynchronous proxy, which ordinary stores reach only by this
        // fence.
        cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
        __syncwarp();
        if (thread % kWarpSize == 0) cuda::ptx::mbarrier_arrive(&pipeline.shared.full[at.stage]);
      }
    }
  }
};

/// The terms of split float32. They lie in scratch memory as a stage has them, so a step is one run
/// of bytes.
template <class Tile, Side kOwnSide>
struct Terms {
  static constexpr Side kSide = kOwnSide;
  static constexpr bool kIsA = kSide == Side::a;
  using Arguments = split_fp32::Packed;

  const Arguments& own;
  const Source& source;
  int rank;

  static Arguments arguments(const Prepared& prepared) {
    return kIsA ? prepared.terms.a : prepared.terms.b;
  }
  static MYGEMM_DEVICE std::uint64_t* barriers(typename Tile::Shared& shared) {
    return shared.full;
  }
  MYGEMM_DEVICE void prefetch_maps() const {}

  /// A tile at the edge is filled only in part, and a pair's second tile may lie wholly outside.
  /// What the rest of the stage holds reaches only outputs that are never stored.
  template <class Loop>
  MYGEMM_DEVICE bool open(const Job& job, Loop loop) const {
    using Planes = layout::TermPlanes;
    constexpr int kGroupBytes = Planes{kIsA ? Tile::kTermsOfA : Tile::kTermsOfB}.group_bytes();
    constexpr int kGroups = (kIsA ? Tile::kM : Tile::kN) / Planes::kGroupRows;
    const int first_group = (kIsA ? job.row : job.col) / Planes::kGroupRows;
    const int bytes = larger(smaller(own.groups - first_group, kGroups), 0) * kGroupBytes;
    const std::uint32_t share = source.multicast ? bytes / 2 : bytes;
    const int start = source.multicast ? (rank & 1) * bytes / 2 : 0;
    const int first =
        (own.ledger_entry(job.entry) * own.steps * own.groups + first_group) * kGroupBytes + start;
    return loop(bytes, [&](int step, typename Tile::Stage& stage, std::uint64_t& barrier) {
      unsigned char* to = (kIsA ? stage.a : stage.b) + start;
      const unsigned char* from = own.planes + (first + step * own.groups * kGroupBytes);
      if (share == 0) return;
      if (source.multicast) {
        cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, to, from, share,
                                 &barrier, static_cast<std::uint16_t>(0b11 << (rank & -2)));
      } else {
        cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, to, from, share,
                                 &barrier);
      }
    });
  }
};

}  // namespace mygemm::hopper
