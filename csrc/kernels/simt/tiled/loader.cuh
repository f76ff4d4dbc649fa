// Moves one operand's tiles from global memory, through registers, into shared memory. The two
// halves are separate calls, so that a tile's multiplies hide the latency of the next one's loads.
#pragma once

#include <cstdint>

#include "kernels/common/block_tile.cuh"
#include "layout/register_tile.h"

namespace mygemm::tiled {

template <class Config, int kExtent>
class Loader {
  using Element = typename Config::Element;
  using Sum = typename Config::Sum;
  using Chunks = layout::Chunks;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kChunks = kExtent * Config::kTileK / kWidth / Config::kThreads;
  static_assert(kChunks * Config::kThreads * kWidth == kExtent * Config::kTileK);

 public:
  static constexpr int kPitch = kExtent + layout::kPadding;

  MYGEMM_DEVICE Loader(const Source<Element>& source, const BlockTile& tile, int first_mn,
                       unsigned thread)
      : source_(source),
        view_(source.view),
        thread_(static_cast<int>(thread)),
        extent_(source.view.extent - first_mn) {
    const bool chunk_crosses_edge = !view_.k_major && extent_ < kExtent && extent_ % kWidth != 0;
    vectors_ = source.has_vectors && !chunk_crosses_edge;
    const layout::TilePlace first = place(0);
    shared_offset_ = first.k * kPitch + first.mn;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const layout::TilePlace at = place(chunk);
      // Rows beyond the edge feed only outputs that are never stored. Reading the first row in
      // their stead spares the main loop a check.
      const int mn = first_mn + (at.mn < extent_ ? at.mn : 0);
      next_[chunk] = source.data + view_.offset(tile.entry, mn, std::int64_t{tile.k_begin} + at.k);
    }
  }

  /// Starts to load the next tile, of which `k_left` steps exist. The rest become zeros.
  MYGEMM_DEVICE void fetch(int k_left) {
    if (vectors_ && k_left >= Config::kTileK) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        staged_[chunk] = *reinterpret_cast<const Vector<Element, kWidth>*>(next_[chunk]);
      }
    } else {
      fetch_elements(k_left);
    }
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) next_[chunk] += Config::kTileK * view_.k_stride;
  }

  /// Widens the fetched tile, once, rather than in every thread that will use it.
  MYGEMM_DEVICE void store(Sum* tile) const {
    Sum* const first = tile + shared_offset_;
    if (chunks() == Chunks::k_major) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          first[distance(chunk, Chunks::k_major) + i * kPitch] = convert<Sum>(staged_[chunk][i]);
        }
      }
    } else if (chunks() == Chunks::mn_major) {
      store_vectors<Chunks::mn_major>(first);
    } else {
      store_vectors<Chunks::crosswise>(first);
    }
  }

 private:
  MYGEMM_DEVICE Chunks chunks() const {
    if (!view_.k_major) return Chunks::mn_major;
    // Wider sums would have bank conflicts crosswise, and their chunks are short anyway.
    return source_.has_vectors || sizeof(Sum) > 4 ? Chunks::k_major : Chunks::crosswise;
  }

  MYGEMM_DEVICE layout::TilePlace place(int chunk) const {
    const int index = thread_ + chunk * Config::kThreads;
    return layout::chunk_place(index, chunks(), kExtent, Config::kTileK, kWidth);
  }

  /// From a thread's first chunk to another, in shared memory. It is the same for all threads.
  static MYGEMM_DEVICE constexpr int distance(int chunk, Chunks chunks) {
    const layout::TilePlace at =
        layout::chunk_place(chunk * Config::kThreads, chunks, kExtent, Config::kTileK, kWidth);
    return at.k * kPitch + at.mn;
  }

  template <Chunks kHow>
  MYGEMM_DEVICE void store_vectors(Sum* first) const {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      *reinterpret_cast<Vector<Sum, kWidth>*>(first + distance(chunk, kHow)) =
          convert_each<Sum>(staged_[chunk]);
    }
  }

  MYGEMM_DEVICE void fetch_elements(int k_left) {
    const bool k_major = chunks() == Chunks::k_major;
    const std::int64_t step = k_major ? view_.k_stride : view_.mn_stride;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const layout::TilePlace at = place(chunk);
      const int count = k_major ? k_left - at.k : (at.k < k_left ? extent_ - at.mn : 0);
      const Element* element = next_[chunk];
#pragma unroll
      for (int i = 0; i < kWidth; ++i, element += step) {
        staged_[chunk][i] = i < count ? *element : Element{};
      }
    }
  }

  const Source<Element>& source_;
  const OperandView& view_;
  int thread_;
  int extent_;  ///< From the tile's first row to the operand's edge.
  bool vectors_;
  int shared_offset_;
  const Element* next_[kChunks];
  Vector<Element, kWidth> staged_[kChunks];
};

}  // namespace mygemm::tiled
