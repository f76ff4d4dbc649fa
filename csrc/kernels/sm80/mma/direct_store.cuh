// The short way from a warp's sums to D, for a tile that needs no check and no C.
//
// With one block on an SM the Tensor Cores idle for as long as the epilogue lasts, and the general
// one in warp_tile.cuh takes several times as many instructions as this.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/common/block_tile.cuh"
#include "layout/mma_fragment.h"

namespace mygemm::mma {

/// The same for all threads of a block.
template <class Config, class Element>
MYGEMM_DEVICE bool can_store_directly(const TileArguments<Element>& arguments,
                                      const BlockTile& block) {
  const LinearEpilogue<Element>& epilogue = arguments.epilogue;
  if constexpr (sizeof(Element) == 1) {
    // Bytes would be stored in pairs, and the lines of a transposed operand are interleaved.
    if (!epilogue.wide_d() || !arguments.a.view.k_major || !arguments.b.view.k_major) {
      return false;
    }
  }
  return epilogue.is_plain() && arguments.d_rows_have_vectors &&
         epilogue.m - block.row >= Config::kTileM && epilogue.n - block.col >= Config::kTileN;
}

/// Four neighbouring lanes each hold a row of a 4 x 4 matrix, and leave with a column.
MYGEMM_DEVICE void transpose_among_four(Vector<std::uint32_t, 4>& words, int lane) {
#pragma unroll
  for (int bit = 1; bit < 4; bit *= 2) {
    const bool upper = (lane & bit) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((i & bit) != 0) continue;
      const std::uint32_t other = __shfl_xor_sync(~0U, upper ? words[i] : words[i + bit], bit);
      words[i] = upper ? other : words[i];
      words[i + bit] = upper ? words[i + bit] : other;
    }
  }
}

/// Stores sums `first` and `first + 1` of each instruction, which lie in the row that starts at
/// `row`. Four lanes share that row, and together always fill whole 32-byte sectors.
template <class Output, class Element, class Sum, int kInstructions>
MYGEMM_DEVICE void store_row(Output* row, const Sum (&sums)[kInstructions][4], int first, int lane,
                             const LinearEpilogue<Element>& epilogue) {
  using Pair = Vector<Output, 2>;
  const auto pair = [&](int j) {
    return convert_each<Output>(
        Vector<Sum, 2>{{epilogue.scale(sums[j][first]), epilogue.scale(sums[j][first + 1])}});
  };
  if constexpr (sizeof(Output) == 2) {
    // Pairs this small would fill half a sector. So each lane collects one instruction's eight.
#pragma unroll
    for (int j = 0; j < kInstructions; j += 4) {
      Vector<std::uint32_t, 4> words;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Pair rounded = pair(j + i);
        std::memcpy(&words[i], &rounded, sizeof(Pair));
      }
      transpose_among_four(words, lane);
      *reinterpret_cast<Vector<std::uint32_t, 4>*>(row + (j + lane % 4) * layout::kSumCols) = words;
    }
  } else {
#pragma unroll
    for (int j = 0; j < kInstructions; ++j) {
      *reinterpret_cast<Pair*>(row + j * layout::kSumCols + layout::sum_col(lane, 0)) = pair(j);
    }
  }
}

/// `origin` is the warp's first output.
template <class Output, class Element, class Sum, int kFragments, int kInstructions>
MYGEMM_DEVICE void store_rows(Output* origin, const Sum (&sums)[kFragments][kInstructions][4],
                              int lane, const LinearEpilogue<Element>& epilogue) {
#pragma unroll
  for (int i = 0; i < kFragments; ++i) {
#pragma unroll
    for (int first = 0; first < 4; first += 2) {
      const int row = i * layout::kFragmentExtent + layout::sum_row(lane, first);
      store_row(origin + row * epilogue.d_strides.row, sums[i], first, lane, epilogue);
    }
  }
}

}  // namespace mygemm::mma
