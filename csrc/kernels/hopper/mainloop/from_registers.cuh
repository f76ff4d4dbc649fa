// The main loop in which A passes through registers, because wgmma cannot read it as it lies: a
// tf32 A that is MN-major, or a quantised weight.
//
// A Feed takes a stage in kParts parts of four instructions. It has
//   open(stage), read(part, fragments)   which fill A's registers,
//   multiply(sums, fragment, b, accumulate).
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/common/decode.cuh"
#include "kernels/common/warp_scan.cuh"
#include "kernels/hopper/mainloop/direct.cuh"
#include "layout/fed_tile.h"
#include "layout/weight.h"

namespace mygemm::hopper {

using Fragments = std::uint32_t[layout::WgmmaTile::kInstructions][4];

/// A's registers are in use until their instructions end. With two parts, one is read while the
/// other is multiplied. With one, the other consumer has the Tensor Cores meanwhile.
template <class Tile, class Feed>
MYGEMM_DEVICE void multiply_fed(Feed feed, int steps, Reader<Tile>& reader, int lane,
                                typename Tile::Sums& sums) {
  static_assert(Tile::kRowBlocks == 1);
  constexpr int kParts = Feed::kParts;
  constexpr int kInstructions = layout::WgmmaTile::kInstructions;
  constexpr int kDepth = Tile::kStepK / kParts / kInstructions;
  constexpr layout::WgmmaTile kTileB{Major::k, Tile::kN,
                                     kParts * layout::WgmmaTile::kDepthBytes / Tile::kStepK};
  const Pipeline<Tile> pipeline = Tile::kDecodes ? reader.pipeline.held() : reader.pipeline;
  int previous_stage = 0;
  int done = 0;
  ptx::define_registers(sums[0]);
#pragma unroll 1
  do {
    const typename Tile::Stage& stage = pipeline.shared.stages[reader.at.stage];
    const std::uint64_t b = kTileB.descriptor(ptx::shared_address(stage.b));
    pipeline.wait_full(reader.at);
    feed.open(stage.a);
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Fragments fragments;
      feed.read(part, fragments);
#pragma unroll
      for (auto& fragment : fragments) ptx::pin_registers(fragment);
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < kInstructions; ++i) {
        Feed::multiply(sums[0], fragments[i],
                       layout::moved(b, part * kTileB.bytes() + kTileB.offset(0, i * kDepth)),
                       part + i > 0 ? 1 : done);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<kParts - 1>();
      if (kParts == 1) pipeline.release(reader.at.stage, lane);
      if (kParts > 1 && part == 0) pipeline.release(previous_stage, lane, done > 0);
    }
    previous_stage = reader.at.stage;
    reader.at.advance();
  } while (++done < steps);
  if (kParts > 1) ptx::wgmma_wait<0>();
  ptx::pin_registers(sums[0]);
  if (kParts > 1) pipeline.release(previous_stage, lane);
}

/// layout::FedTile says which rows a thread has.
class Tf32Feed {
 public:
  static constexpr int kParts = 1;

  MYGEMM_DEVICE Tf32Feed(int warp, int lane)
      : offsets_{Fed::offset(Fed::row(warp, lane), lane % 4),
                 Fed::offset(Fed::row(warp, lane), lane % 4 + 4)} {}

  MYGEMM_DEVICE void open(const unsigned char* stage) { stage_ = stage; }

  MYGEMM_DEVICE void read(int /*part*/, Fragments& fragments) const {
    constexpr int kDepth = 8;
#pragma unroll
    for (int i = 0; i < 2 * layout::WgmmaTile::kInstructions; ++i) {
      const uint2 rows = *reinterpret_cast<const uint2*>(stage_ + Fed::offset(0, i / 2 * kDepth) +
                                                         offsets_[i % 2]);
      fragments[i / 2][i % 2 * 2] = rows.x;
      fragments[i / 2][i % 2 * 2 + 1] = rows.y;
    }
  }

  template <class... Arguments>
  static MYGEMM_DEVICE void multiply(Arguments&&... arguments) {
    ptx::wgmma_tf32(arguments...);
  }

 private:
  using Fed = layout::FedTile;
  int offsets_[2];
  const unsigned char* stage_ = nullptr;
};

/// A thread has two rows of the weight, eight apart, and two neighbouring k of every eight. With
/// kFineGroups each 32 of K have a word of scales of their own.
template <class Tile, class Element, class Decode, bool kFineGroups>
class DecodingFeed {
 public:
  static constexpr int kParts = 2;

  MYGEMM_DEVICE DecodingFeed(const Source& source, int warp, int lane)
      : format_(static_cast<WeightFormat>(ptx::held(static_cast<std::uint32_t>(source.format)))),
        group_shift_(source.group_shift),
        row_(warp * kWarpRows + lane / 4),
        offset_(kHas4Bits ? row_ / layout::kPackedRows * layout::kPackedBytes +
                                layout::packed_offset(row_, lane % 4)
                          : layout::swizzled_128(row_, 0) + lane % 4 * 2) {}

  MYGEMM_DEVICE void open(const unsigned char* stage) {
    stage_ = stage;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (kHas4Bits)
        words_[half] =
            *reinterpret_cast<const Vector<std::uint32_t, 4>*>(stage + offset_ + half * kHalfBytes);
      if (!kFineGroups) scales_[half] = scales(half, 0);
    }
    if constexpr (kHasQuick)
      is_quick_ = __all_sync(kAllLanes, Decode::takes(scales_[0]) & Decode::takes(scales_[1]));
  }

  MYGEMM_DEVICE void read(int part, Fragments& fragments) const {
    if constexpr (kHasQuick) {
      if (is_quick_) return read_as<typename Decode::Quick>(part, fragments);
    }
    read_as<Decode>(part, fragments);
  }

  template <class... Arguments>
  static MYGEMM_DEVICE void multiply(Arguments&&... arguments) {
    ptx::wgmma<Element>(arguments...);
  }

 private:
  static constexpr bool kHas4Bits = Tile::kWeightBits == 4;
  static constexpr bool kHasQuick = !std::is_void_v<typename Decode::Quick>;
  /// From the thread's first row to its second.
  static constexpr int kHalfBytes = kWeightTileK * Tile::kWeightBits;

  template <class Policy>
  MYGEMM_DEVICE void read_as(int part, Fragments& fragments) const {
#pragma unroll
    for (int i = 0; i < 4 * layout::WgmmaTile::kInstructions; ++i) {
      const int half = i % 2;
      const int instruction = part * layout::WgmmaTile::kInstructions + i / 4;
      const int quarter = instruction / 2;
      const Policy decode(format_, kFineGroups ? scales(half, quarter) : scales_[half], quarter);
      if constexpr (kHas4Bits) {
        fragments[i / 4][i % 4] = decode(words_[half][quarter], i / 2 % 4);
      } else {
        // An instruction's 16 bytes of a row are one chunk of the swizzle.
        const unsigned char* bytes =
            stage_ + (offset_ ^ instruction * kVectorBytes) + half * kHalfBytes + i / 2 % 2 * 8;
        fragments[i / 4][i % 4] = decode(*reinterpret_cast<const std::uint16_t*>(bytes), 0);
      }
    }
  }

  MYGEMM_DEVICE std::uint32_t scales(int half, int quarter) const {
    const auto* words = reinterpret_cast<const std::uint32_t*>(stage_ + Tile::kWeightBytes);
    return words[(kSmallestGroup * quarter >> group_shift_) * Tile::kM + row_ + 8 * half];
  }

  WeightFormat format_;
  int group_shift_;
  int row_;
  int offset_;  ///< Of its first data in a stage.
  const unsigned char* stage_ = nullptr;
  Vector<std::uint32_t, 4> words_[2] = {};
  std::uint32_t scales_[2] = {};
  bool is_quick_ = false;
};

template <class Tile, DType kDType>
struct FromRegisters {
  template <class Arguments>
  static MYGEMM_DEVICE void run(const Arguments& arguments, const Job& job, Reader<Tile>& reader,
                                typename Tile::Sums& sums) {
    const Source& source = arguments.setup.a;
    if constexpr (Tile::kDecodes) {
      using Element = ElementOf<kDType>;
      const int lane = ptx::fresh_lane();
      decode::with_policy<Element, Tile::kWeightBits>(source.format, [&](auto policy) {
        using Decode = decltype(policy);
        const auto multiply = [&](auto fine) {
          multiply_fed(
              DecodingFeed<Tile, Element, Decode, decltype(fine)::value>(source, reader.warp, lane),
              job.steps, reader, lane, sums);
        };
        if constexpr (std::is_same_v<Decode, decode::Int4<Element>>) {
          if (layout::Weight::scale_lines(source.group_shift) > 1)
            return multiply(std::true_type{});
        }
        multiply(std::false_type{});
      });
    } else if (source.major == Major::k) {
      Direct<Tile, kDType>::run(arguments, job, reader, sums);
    } else {
      const int lane = ptx::fresh_lane();
      multiply_fed(Tf32Feed(reader.warp, lane), job.steps, reader, lane, sums);
    }
  }
};

}  // namespace mygemm::hopper
