// Fills a tile in shared memory from an operand that has no 16-byte vectors.
//
// A thread moves one word at a time: four bytes, or one larger element. A warp's words are
// neighbours in a row of the tile, so its loads coalesce and its stores meet no bank conflict.
#pragma once

#include <cstdint>

#include "kernels/common/block_tile.cuh"
#include "layout/operand_tile.h"
#include "ptx/capability.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/fresh.cuh"

namespace mygemm {

/// Copier is the TileCopier whose layout this produces.
template <class Config, class Copier>
class TileGather {
  using Element = typename Config::Element;

 public:
  /// From `origin` on there are `extent` of M or N, and `depth` steps of K. Steps past the end
  /// become zeros. The rest may keep what was there: it feeds only outputs that are never stored.
  static MYGEMM_DEVICE void run(unsigned char* stage, const Source<Element>& source,
                                const Element* origin, int extent, int depth) {
    const OperandView& view = source.view;
    const int rows = kKMajor ? extent : depth;
    const int cols = kKMajor ? depth : extent;
    const std::int64_t pitch = kKMajor ? view.mn_stride : view.k_stride;
    const std::int64_t step = kKMajor ? view.k_stride : view.mn_stride;
    const unsigned thread = ptx::fresh_thread_index();
    if constexpr (kWordElements == 1 && kHasSpareRegisters) {
      if (step == 1 && depth >= Config::kTileK) {
        return copy_dense(stage, origin, pitch, extent, thread);
      }
    }
#pragma unroll 1
    for (int col = static_cast<int>(thread % kAcross) * kWordElements;
         col < (kKMajor ? kCols : smaller(kCols, cols)); col += kAcross * kWordElements) {
#pragma unroll 1
      for (int row = static_cast<int>(thread / kAcross);
           row < (kKMajor ? smaller(kRows, rows) : kRows); row += kBatch * kDown) {
        const Batch batch{stage,
                          Copier::tile().offset(row, col * sizeof(Element)),
                          origin + source_row(row) * pitch + col * step,
                          pitch,
                          rows - source_row(row),
                          cols - col};
        if (kWordElements == 1 || (ptx::kCodeCapability >= 80 && source.has_words)) {
          batch.copy_words();
        } else {
          batch.load_elements(step);
        }
      }
    }
  }

 private:
  static constexpr int kWordElements = layout::word_elements(sizeof(Element));
  using Word = Vector<Element, kWordElements>;

  static constexpr bool kKMajor = Copier::tile().k_major;
  static constexpr int kRows = Copier::tile().rows();
  static constexpr int kCols = Copier::tile().row_bytes() / sizeof(Element);
  /// The block's threads cover kDown rows of kAcross words at a time.
  static constexpr int kAcross = smaller(kCols / kWordElements, kWarpSize);
  static constexpr int kDown = Config::kThreads / kAcross;
  /// Words that a thread has in flight. A large tile's sums leave few registers for them.
  static constexpr bool kIsLarge = Config::kTileM * Config::kTileN > 32 * Config::kThreads;
  static constexpr int kBatch =
      smaller(kRows / kDown, (kIsLarge ? 8 : 16) / larger(kWordElements, 2));
  static constexpr bool kHasSpareRegisters =
      Config::kTileM * Config::kTileN * sizeof(Element) <= 256 * Config::kThreads;
  static_assert(kRows % (kBatch * kDown) == 0);

  static MYGEMM_DEVICE int source_row(int row) {
    return Copier::tile().interleaved() ? layout::interleaved_k(row) : row;
  }

  /// The usual case of large elements: dense rows, and nothing to pad. It takes a quarter of the
  /// instructions, which would otherwise be half as many as those that multiply the tile.
  static MYGEMM_DEVICE void copy_dense(unsigned char* stage, const Element* origin,
                                       std::int64_t pitch, int extent, unsigned thread) {
    constexpr auto kTile = Copier::tile();
    constexpr int kTurnRows = smaller(kRows, 8 * kDown);
    const auto row = static_cast<int>(thread / kAcross);
    const auto col = static_cast<int>(thread % kAcross);
    const int offset = kTile.offset(row, col * sizeof(Element));
    const Element* from = origin + row * pitch + col;
#pragma unroll 1
    for (int top = 0; top < (kKMajor ? smaller(kRows, extent) : kRows); top += kTurnRows) {
      const int extent_left = extent - (kKMajor ? top + row : col);
      unsigned char* const to = stage + top * kTile.row_bytes();
#pragma unroll
      for (int down = 0; down < kTurnRows; down += kDown) {
#pragma unroll
        for (int across = 0; across < kCols; across += kAcross) {
          const int place = kTile.combine(offset, kTile.offset(down, across * sizeof(Element)));
          ptx::cp_async_word_if((kKMajor ? down : across) < extent_left,
                                reinterpret_cast<Word*>(to + place), from + across);
        }
        ptx::advance(from, kDown * pitch);
      }
    }
  }

  /// kBatch words of one thread, kDown rows apart.
  struct Batch {
    unsigned char* stage;
    int offset;
    const Element* first;
    std::int64_t pitch;
    int rows_left;
    int cols_left;

    MYGEMM_DEVICE Word* to(int i) const {
      constexpr auto kTile = Copier::tile();
      return reinterpret_cast<Word*>(stage + kTile.combine(offset, kTile.offset(i * kDown, 0)));
    }
    MYGEMM_DEVICE const Element* from(int i) const { return first + source_row(i * kDown) * pitch; }
    MYGEMM_DEVICE bool has_row(int i) const { return source_row(i * kDown) < rows_left; }

    /// Asynchronous copies are 4 bytes at least, and need that alignment.
    MYGEMM_DEVICE void copy_words() const {
      const int bytes = larger(smaller(cols_left, kWordElements), 0) * int{sizeof(Element)};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) ptx::cp_async_word(to(i), from(i), has_row(i) ? bytes : 0);
    }

    MYGEMM_DEVICE void load_elements(std::int64_t step) const {
      Word words[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
#pragma unroll
        for (int j = 0; j < kWordElements; ++j) {
          words[i][j] = has_row(i) && j < cols_left ? from(i)[j * step] : Element{};
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) *to(i) = words[i];
    }
  };
};

}  // namespace mygemm
