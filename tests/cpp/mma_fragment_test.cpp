#include "layout/mma_fragment.h"

#include <gtest/gtest.h>

#include <set>
#include <utility>
#include <vector>

#include "bank_conflicts.h"
#include "kernels/sm80/mma/spec.h"
#include "kernels/sm80/wmma/spec.h"
#include "layout/operand_tile.h"

namespace mygemm::layout {
namespace {

using test::bank_conflicts;
using Places = std::vector<std::pair<int, int>>;

/// (line, k) of the first element in each of a lane's registers.
Places places(Side side, int lane, int element_bytes) {
  Places all;
  for (int i = 0; i < kQuadrants; ++i) {
    all.emplace_back(fragment_mn(side, lane, i), fragment_k(side, lane, i, element_bytes));
  }
  return all;
}

// The values come from the row and column formulas in the PTX ISA's sections "Matrix Fragments for
// mma.m16n8k8", "... mma.m16n8k16 with floating point type" and "... mma.m16n8k32". There lane 14
// has groupID 3 and threadID_in_group 2. The last two places of B are those of a second
// instruction, 8 columns on.

TEST(MmaFragment, M16N8K16Of16BitFloats) {
  EXPECT_EQ(step_depth(2), 16);
  EXPECT_EQ(places(Side::a, 0, 2), (Places{{0, 0}, {8, 0}, {0, 8}, {8, 8}}));
  EXPECT_EQ(places(Side::a, 14, 2), (Places{{3, 4}, {11, 4}, {3, 12}, {11, 12}}));
  EXPECT_EQ(places(Side::a, 31, 2), (Places{{7, 6}, {15, 6}, {7, 14}, {15, 14}}));
  EXPECT_EQ(places(Side::b, 14, 2), (Places{{3, 4}, {3, 12}, {11, 4}, {11, 12}}));
}

TEST(MmaFragment, M16N8K8OfTf32AndFloat64) {
  for (const int bytes : {4, 8}) {
    EXPECT_EQ(step_depth(bytes), 8);
    EXPECT_EQ(places(Side::a, 14, bytes), (Places{{3, 2}, {11, 2}, {3, 6}, {11, 6}}));
    EXPECT_EQ(places(Side::b, 14, bytes), (Places{{3, 2}, {3, 6}, {11, 2}, {11, 6}}));
  }
}

TEST(MmaFragment, M16N8K32OfBytes) {
  EXPECT_EQ(step_depth(1), 32);
  EXPECT_EQ(places(Side::a, 14, 1), (Places{{3, 8}, {11, 8}, {3, 24}, {11, 24}}));
  EXPECT_EQ(places(Side::b, 14, 1), (Places{{3, 8}, {3, 24}, {11, 8}, {11, 24}}));
}

TEST(MmaFragment, Sums) {
  Places sums;
  for (int i = 0; i < 4; ++i) sums.emplace_back(sum_row(14, i), sum_col(14, i));
  EXPECT_EQ(sums, (Places{{3, 4}, {3, 5}, {11, 4}, {11, 5}}));
}

std::vector<SwizzledTile> shipped_tiles() {
  std::vector<SwizzledTile> tiles;
  for (const mma::Variant& variant : mma::kVariants) {
    for (const DType dtype : {DType::i8, DType::f16, DType::f32, DType::f64}) {
      if (mma::refusal(variant, dtype) != nullptr) continue;
      for (const int lines : {variant.tile_m, variant.tile_n}) {
        for (const bool k_major : {false, true}) {
          tiles.push_back({{lines, mma::tile_k(variant, dtype), size_of(dtype), k_major}});
        }
      }
    }
  }
  return tiles;
}

int chunk_offset(const SwizzledTile& tile, int index) {
  const int byte = index * kChunkBytes;
  return tile.offset(byte / tile.row_bytes(), byte % tile.row_bytes());
}

TEST(SwizzledTile, IsAPermutationOfChunks) {
  for (const SwizzledTile& tile : shipped_tiles()) {
    std::set<int> seen;
    for (int i = 0; i < tile.bytes() / kChunkBytes; ++i) seen.insert(chunk_offset(tile, i));
    EXPECT_EQ(static_cast<int>(seen.size()), tile.bytes() / kChunkBytes);
    EXPECT_EQ(*seen.rbegin(), tile.bytes() - kChunkBytes);
  }
}

TEST(SwizzledTile, OffsetsOfDisjointPlacesCombine) {
  for (const SwizzledTile& tile : shipped_tiles()) {
    for (int i = 0; i < tile.bytes() / kChunkBytes; ++i) {
      for (const int mask : {0x007, 0x07f, 0x2aa}) {
        ASSERT_EQ(
            SwizzledTile::combine(chunk_offset(tile, i & mask), chunk_offset(tile, i & ~mask)),
            chunk_offset(tile, i));
      }
    }
  }
}

TEST(SwizzledTile, CopiesHaveNoBankConflict) {
  for (const SwizzledTile& tile : shipped_tiles()) {
    for (int first = 0; first < tile.bytes() / kChunkBytes; first += 32) {
      ASSERT_EQ(bank_conflicts(16, [&](int lane) { return chunk_offset(tile, first + lane); }), 0);
    }
  }
}

int fragment_conflicts(const SwizzledTile& tile, Side side, int origin) {
  if (tile.suits_ldmatrix()) {
    return bank_conflicts(16, [&](int lane) { return origin ^ ldmatrix_offset(tile, side, lane); });
  }
  int conflicts = 0;
  for (int i = 0; i < kQuadrants; ++i) {
    conflicts += bank_conflicts(
        tile.element_bytes, [&](int lane) { return origin ^ element_offset(tile, side, lane, i); });
  }
  return conflicts;
}

TEST(SwizzledTile, FragmentLoadsHaveNoBankConflict) {
  for (const SwizzledTile& tile : shipped_tiles()) {
    for (int line = 0; line < tile.extent; line += kFragmentExtent) {
      for (int k = 0; k < tile.depth; k += step_depth(tile.element_bytes)) {
        ASSERT_EQ(fragment_conflicts(tile, Side::a, tile.offset_of(line, k)), 0);
        ASSERT_EQ(fragment_conflicts(tile, Side::b, tile.offset_of(line, k)), 0);
      }
    }
  }
}

TEST(SwizzledTile, InterleavingGivesALaneFourStepsOfKFromTwoMatrices) {
  // A transposing ldmatrix hands lane t rows 2 * t and 2 * t + 1 of each matrix.
  for (int t = 0; t < 4; ++t) {
    const std::vector<int> ks{interleaved_k(2 * t), interleaved_k(2 * t + 1),
                              interleaved_k(8 + 2 * t), interleaved_k(8 + 2 * t + 1)};
    EXPECT_EQ(ks, (std::vector<int>{4 * t, 4 * t + 1, 4 * t + 2, 4 * t + 3}));
  }
  EXPECT_EQ(interleaved_line(3), 6);
  EXPECT_EQ(interleaved_line(16 + 8 + 3), 16 + 7);
}

TEST(PaddedTile, EightRowsOfAChunkHaveNoBankConflict) {
  for (const wmma::Variant& variant : wmma::kVariants) {
    for (const bool k_major : {false, true}) {
      const PaddedTile tile{{variant.tile_m, variant.tile_k, 2, k_major}};
      EXPECT_EQ(bank_conflicts(16, [&](int lane) { return tile.offset(lane, 0); }), 0);
    }
  }
}

TEST(Strip, HasNoBankConflictGoingInOrOut) {
  for (const int cols : {32, 64}) {
    for (const int bytes : {4, 8}) {
      const auto offset = [&](int row, int col) {
        return strip_index(row, col, cols, bytes) * bytes;
      };
      for (int col = 0; col < cols; col += 8) {
        const auto pair = [&](int lane) {
          return offset(sum_row(lane, 0), col + sum_col(lane, 0));
        };
        EXPECT_EQ(bank_conflicts(2 * bytes, pair), 0);
      }
      for (const int run : {16 / bytes, 32 / bytes}) {
        const auto chunk = [&](int lane) { return offset(lane * run / cols, lane * run % cols); };
        EXPECT_EQ(bank_conflicts(16, chunk), 0);
      }
    }
  }
}

}  // namespace
}  // namespace mygemm::layout
