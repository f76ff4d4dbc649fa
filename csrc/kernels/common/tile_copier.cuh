// Copies one operand's tiles, one after the other along K, into shared memory.
//
// The block covers a few rows of the tile in each pass, a 16-byte chunk to a thread. Whole tiles of
// an aligned operand cost one asynchronous copy a chunk. The last tile of K, and any other strides
// or alignment, go through a slower loop that produces the same layout.
#pragma once

#include <cstdint>

#include "kernels/common/block_tile.cuh"
#include "layout/operand_tile.h"
#include "ptx/cp_async.cuh"

namespace mygemm {

/// Layout is layout::PaddedTile or layout::SwizzledTile.
template <class Config, class Layout, int kLines, bool kKMajor>
class TileCopier {
  using Element = typename Config::Element;

 public:
  static MYGEMM_HOST_DEVICE constexpr Layout tile() {
    return {{kLines, Config::kTileK, sizeof(Element), kKMajor}};
  }

  MYGEMM_DEVICE TileCopier(const Source<Element>& source, const BlockTile& block, int first_line)
      : source_(source), k_left_(block.k_length) {
    const int lines = source.factor.lines - first_line;
    const bool chunk_crosses_edge = !kKMajor && lines < kLines && lines % kWidth != 0;
    whole_chunks_ = source.has_vectors && !chunk_crosses_edge;
    const int line = kKMajor ? first_row() : column();
    lines_left_ = lines - line;
    offset_ = tile().offset(first_row(), column() * sizeof(Element));
    next_ = source.data + source.factor.offset(block.entry, first_line + line,
                                               std::int64_t{block.k_begin} + first_k());
  }

  /// Starts to copy the next tile, if K has one.
  MYGEMM_DEVICE void copy(unsigned char* stage) {
    copy_if_irregular(stage);
    copy_part(stage, 0, 1);
  }

  MYGEMM_DEVICE bool is_regular() const { return whole_chunks_ && k_left_ >= Config::kTileK; }

  /// `copy` in pieces, for a caller that spreads them between its multiplies: this, then each
  /// part in turn. The parts hold no branch, which would fence off the instructions around them.
  MYGEMM_DEVICE void copy_if_irregular(unsigned char* stage) const {
    if (is_regular() || k_left_ <= 0) return;
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass) {
      const int rows = pass * kPassRows;
      const int ks = k_left_ - first_k();
      const int count = kKMajor ? (rows < lines_left_ ? ks : 0) : (rows < ks ? lines_left_ : 0);
      copy_chunk(destination(stage, rows), next_ + rows * pitch(), count);
    }
  }

  MYGEMM_DEVICE void copy_part(unsigned char* stage, int part, int parts) {
    // Lines beyond the edge keep whatever was there: they feed only outputs that are never stored.
    const int lines = is_regular() ? lines_left_ : 0;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int rows = pass * kPassRows;
      if (pass * parts / kPasses != part) continue;
      ptx::cp_async_16_if((kKMajor ? rows : 0) < lines, destination(stage, rows),
                          next_ + rows * pitch());
    }
    if (part == parts - 1) {
      next_ += Config::kTileK * source_.factor.k_stride;
      k_left_ -= Config::kTileK;
    }
  }

 private:
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kRowChunks = (kKMajor ? Config::kTileK : kLines) / kWidth;
  static constexpr int kPassRows = Config::kThreads / kRowChunks;
  static constexpr int kPasses = (kKMajor ? kLines : Config::kTileK) / kPassRows;
  static_assert(kPasses * Config::kThreads * kWidth == kLines * Config::kTileK);

  static MYGEMM_DEVICE int first_row() { return static_cast<int>(threadIdx.x / kRowChunks); }
  static MYGEMM_DEVICE int column() { return static_cast<int>(threadIdx.x % kRowChunks) * kWidth; }

  static MYGEMM_DEVICE int first_k() {
    static_assert(!tile().interleaved() || kPassRows % 16 == 0, "passes must interleave alike");
    if (kKMajor) return column();
    return tile().interleaved() ? layout::interleaved_k(first_row()) : first_row();
  }

  MYGEMM_DEVICE std::int64_t pitch() const {
    return kKMajor ? source_.factor.line_stride : source_.factor.k_stride;
  }

  MYGEMM_DEVICE unsigned char* destination(unsigned char* stage, int rows) const {
    return stage + Layout::combine(offset_, tile().offset(rows, 0));
  }

  /// Reads the first `count` elements, which may be none or more than a chunk, and pads with zeros.
  MYGEMM_DEVICE void copy_chunk(unsigned char* to, const Element* from, int count) const {
    if (source_.has_vectors && count > 0) {
      ptx::cp_async_16(to, from, smaller(count, kWidth) * static_cast<int>(sizeof(Element)));
      return;
    }
    const std::int64_t step = kKMajor ? source_.factor.k_stride : source_.factor.line_stride;
    Vector<Element, kWidth> chunk;
#pragma unroll
    for (int i = 0; i < kWidth; ++i, from += step) chunk[i] = i < count ? *from : Element{};
    *reinterpret_cast<Vector<Element, kWidth>*>(to) = chunk;
  }

  const Source<Element>& source_;
  const Element* next_;  ///< This thread's first chunk of the next tile,
  int offset_;           ///< its place in a stage,
  int lines_left_;       ///< and the lines from there to the operand's edge.
  int k_left_;
  bool whole_chunks_;
};

}  // namespace mygemm
