// Copies one operand's tiles, one after the other along K, into shared memory.
//
// The block covers a patch of the tile in each pass, a 16-byte chunk to a thread. Whole chunks of
// an aligned operand cost one asynchronous copy each, and cut ones go through a slower loop. An
// operand of any other strides or alignment is gathered.
#pragma once

#include <cstdint>

#include "kernels/common/block_tile.cuh"
#include "kernels/common/tile_gather.cuh"
#include "layout/operand_tile.h"
#include "ptx/cp_async.cuh"

namespace mygemm {

/// Layout is layout::PaddedTile or layout::SwizzledTile.
template <class Config, class Layout, int kExtent, bool kKMajor>
class TileCopier {
  using Element = typename Config::Element;

 public:
  static MYGEMM_HOST_DEVICE constexpr Layout tile() {
    return {{kExtent, Config::kTileK, sizeof(Element), kKMajor}};
  }

  MYGEMM_DEVICE TileCopier(const Source<Element>& source, const BlockTile& block, int first_mn)
      : source_(source) {
    const int extent = source.view.extent - first_mn;
    const bool chunk_crosses_edge = !kKMajor && extent < kExtent && extent % kWidth != 0;
    whole_chunks_ = source.has_vectors && !chunk_crosses_edge;
    whole_tiles_ = source.has_vectors && extent >= kExtent;
    const int mn = kKMajor ? first_row() : first_col();
    extent_left_ = extent - mn;
    offset_ = tile().offset(first_row(), first_col() * sizeof(Element));
    next_ = source.data +
            source.view.offset(block.entry, first_mn + mn, std::int64_t{block.k_begin} + first_k());
  }

  /// Starts to copy the next tile, of which `k_left` steps exist. That may be none.
  MYGEMM_DEVICE void copy(unsigned char* stage, int k_left) {
    if (whole_chunks_ && k_left >= Config::kTileK) return copy_part<true>(stage, 0, 1);
    if (k_left <= 0) return;
    if (source_.has_vectors) {
      copy_cut_chunks(stage, k_left);
    } else {
      const int mn = kKMajor ? first_row() : first_col();
      const Element* origin = next_ - source_.view.offset(0, mn, first_k());
      TileGather<Config, TileCopier>::run(stage, source_, origin, extent_left_ + mn, k_left);
    }
    next_ += Config::kTileK * source_.view.k_stride;
  }

  /// Whether a tile needs no check as long as K lasts. The same for all threads.
  MYGEMM_DEVICE bool has_whole_tiles() const { return whole_tiles_; }

  /// `copy` of such a tile, in parts that a caller spreads between its multiplies. They hold no
  /// branch, which would fence off the instructions around them.
  template <bool kChecksExtent = false>
  MYGEMM_DEVICE void copy_part(unsigned char* stage, int part, int parts) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass * parts / kPasses != part) continue;
      if (pass == 0) cursor_ = next_;
      // Past the edge of M or N, what was there stays: it feeds only outputs that are never stored.
      ptx::cp_async_16_if(!kChecksExtent || mn_of(pass) < extent_left_, destination(stage, pass),
                          cursor_ + col_of(pass));
      if (pass == kPasses - 1) {
        // Not from the cursor: a register that a copy has yet to read cannot be written at once.
        ptx::advance(next_, kKMajor ? Config::kTileK : Config::kTileK * pitch());
      } else if (col_of(pass + 1) == 0) {
        ptx::advance(cursor_, kPassRows * pitch());
      }
    }
  }

 private:
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kRows = kKMajor ? kExtent : Config::kTileK;
  static constexpr int kRowChunks = (kKMajor ? Config::kTileK : kExtent) / kWidth;
  /// A patch is one cache line wide if it can be. A thread then has several chunks in a long row,
  /// whose addresses differ by constants and so cost no instruction.
  static constexpr int kPassChunks = larger(
      smaller(kRowChunks, layout::kBankRowBytes / layout::kChunkBytes), Config::kThreads / kRows);
  static constexpr int kPassRows = Config::kThreads / kPassChunks;
  static constexpr int kPassesAcross = kRowChunks / kPassChunks;
  static constexpr int kPasses = kRows / kPassRows * kPassesAcross;
  static_assert(kPasses * Config::kThreads * kWidth == kExtent * Config::kTileK);

  // The place of this thread's first chunk in the tile,
  static MYGEMM_DEVICE int first_row() { return static_cast<int>(threadIdx.x / kPassChunks); }
  static MYGEMM_DEVICE int first_col() {
    return static_cast<int>(threadIdx.x % kPassChunks) * kWidth;
  }
  static MYGEMM_DEVICE int first_k() {
    static_assert(!tile().interleaved() || kPassRows % 16 == 0, "passes must interleave alike");
    if (kKMajor) return first_col();
    return tile().interleaved() ? layout::interleaved_k(first_row()) : first_row();
  }

  // and the way from there to the chunk of a pass.
  static MYGEMM_DEVICE int row_of(int pass) { return pass / kPassesAcross * kPassRows; }
  static MYGEMM_DEVICE int col_of(int pass) { return pass % kPassesAcross * kPassChunks * kWidth; }
  static MYGEMM_DEVICE int mn_of(int pass) { return kKMajor ? row_of(pass) : col_of(pass); }
  static MYGEMM_DEVICE int k_of(int pass) { return kKMajor ? col_of(pass) : row_of(pass); }

  MYGEMM_DEVICE std::int64_t pitch() const {
    return kKMajor ? source_.view.mn_stride : source_.view.k_stride;
  }

  MYGEMM_DEVICE unsigned char* destination(unsigned char* stage, int pass) const {
    return stage +
           Layout::combine(offset_, tile().offset(row_of(pass), col_of(pass) * sizeof(Element)));
  }

  /// Reads as much of each chunk as exists, and pads it with zeros.
  MYGEMM_DEVICE void copy_cut_chunks(unsigned char* stage, int k_left) const {
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass) {
      const int extent = extent_left_ - mn_of(pass);
      const int ks = k_left - first_k() - k_of(pass);
      const int count = extent > 0 && ks > 0 ? smaller(kKMajor ? ks : extent, kWidth) : 0;
      ptx::cp_async_16(destination(stage, pass), next_ + row_of(pass) * pitch() + col_of(pass),
                       count * static_cast<int>(sizeof(Element)));
    }
  }

  const Source<Element>& source_;
  const Element* next_;              ///< This thread's first chunk of the next tile,
  int offset_;                       ///< its place in a stage,
  int extent_left_;                  ///< and what M or N has from there to the operand's edge.
  const Element* cursor_ = nullptr;  ///< Where copy_part has got to.
  bool whole_chunks_;
  bool whole_tiles_;
};

}  // namespace mygemm
