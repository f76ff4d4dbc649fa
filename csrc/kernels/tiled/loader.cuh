// Moves one operand's tiles from global memory, through registers, into shared memory. The two
// halves are separate calls, so that a tile's multiplies hide the latency of the next one's loads.
#pragma once

#include <cstdint>

#include "kernels/common/block_tile.cuh"
#include "layout/register_tile.h"

namespace mygemm::tiled {

template <class Config, int kLines>
class Loader {
  using Element = typename Config::Element;
  using Sum = typename Config::Sum;
  using Chunks = layout::Chunks;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kChunks = kLines * Config::kTileK / kWidth / Config::kThreads;
  static_assert(kChunks * Config::kThreads * kWidth == kLines * Config::kTileK);

 public:
  static constexpr int kPitch = kLines + layout::kLinePadding;

  MYGEMM_DEVICE Loader(const Source<Element>& source, const BlockTile& tile, int first_line,
                       unsigned thread)
      : source_(source),
        factor_(source.factor),
        thread_(static_cast<int>(thread)),
        lines_(source.factor.lines - first_line) {
    const bool chunk_crosses_edge = !factor_.k_major && lines_ < kLines && lines_ % kWidth != 0;
    vectors_ = source.has_vectors && !chunk_crosses_edge;
    const layout::TilePlace first = place(0);
    shared_offset_ = first.k * kPitch + first.line;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const layout::TilePlace at = place(chunk);
      // Lines beyond the edge feed only outputs that are never stored. Reading the first line in
      // their stead spares the main loop a check.
      const int line = first_line + (at.line < lines_ ? at.line : 0);
      next_[chunk] =
          source.data + factor_.offset(tile.entry, line, std::int64_t{tile.k_begin} + at.k);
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
    for (int chunk = 0; chunk < kChunks; ++chunk) next_[chunk] += Config::kTileK * factor_.k_stride;
  }

  /// Widens the fetched tile, once, rather than in every thread that will use it.
  MYGEMM_DEVICE void store(Sum* tile) const {
    Sum* const first = tile + shared_offset_;
    if (chunks() == Chunks::along_k) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          first[distance(chunk, Chunks::along_k) + i * kPitch] = convert<Sum>(staged_[chunk][i]);
        }
      }
    } else if (chunks() == Chunks::across_k) {
      store_vectors<Chunks::across_k>(first);
    } else {
      store_vectors<Chunks::crosswise>(first);
    }
  }

 private:
  MYGEMM_DEVICE Chunks chunks() const {
    if (!factor_.k_major) return Chunks::across_k;
    // Wider sums would have bank conflicts crosswise, and their chunks are short anyway.
    return source_.has_vectors || sizeof(Sum) > 4 ? Chunks::along_k : Chunks::crosswise;
  }

  MYGEMM_DEVICE layout::TilePlace place(int chunk) const {
    const int index = thread_ + chunk * Config::kThreads;
    return layout::chunk_place(index, chunks(), kLines, Config::kTileK, kWidth);
  }

  /// From a thread's first chunk to another, in shared memory. It is the same for all threads.
  static MYGEMM_DEVICE constexpr int distance(int chunk, Chunks chunks) {
    const layout::TilePlace at =
        layout::chunk_place(chunk * Config::kThreads, chunks, kLines, Config::kTileK, kWidth);
    return at.k * kPitch + at.line;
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
    const bool along_k = chunks() == Chunks::along_k;
    const std::int64_t step = along_k ? factor_.k_stride : factor_.line_stride;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const layout::TilePlace at = place(chunk);
      const int count = along_k ? k_left - at.k : (at.k < k_left ? lines_ - at.line : 0);
      const Element* element = next_[chunk];
#pragma unroll
      for (int i = 0; i < kWidth; ++i, element += step) {
        staged_[chunk][i] = i < count ? *element : Element{};
      }
    }
  }

  const Source<Element>& source_;
  const Factor& factor_;
  int thread_;
  int lines_;  ///< From the tile's first line to the operand's edge.
  bool vectors_;
  int shared_offset_;
  const Element* next_[kChunks];
  Vector<Element, kWidth> staged_[kChunks];
};

}  // namespace mygemm::tiled
