#include "layout/register_tile.h"

#include <gtest/gtest.h>

#include <set>
#include <utility>
#include <vector>

#include "bank_conflicts.h"
#include "kernels/simt/tiled/spec.h"

namespace mygemm::layout {
namespace {

using test::bank_conflicts;

struct Tile {
  int lines;
  int depth;
  int width;
  int threads;

  int chunks() const { return lines * depth / width; }
  int sum_bytes() const { return kVectorBytes / width; }
  int offset(TilePlace at) const { return (at.k * (lines + kPadding) + at.mn) * sum_bytes(); }
  TilePlace place(int index, Chunks how) const {
    return chunk_place(index, how, lines, depth, width);
  }

  std::vector<Chunks> ways() const {
    if (sum_bytes() > 4) return {Chunks::k_major, Chunks::mn_major};
    return {Chunks::k_major, Chunks::mn_major, Chunks::crosswise};
  }
};

std::vector<Tile> shipped_tiles() {
  std::vector<Tile> tiles;
  for (const tiled::Variant& variant : tiled::kVariants) {
    for (const DType dtype : {DType::f32, DType::f64, DType::c128}) {
      if (tiled::refusal(variant, dtype) != nullptr) continue;
      for (const int lines : {variant.tile_m, variant.tile_n}) {
        tiles.push_back({lines, tiled::tile_k(variant, dtype), tiled::load_width(dtype),
                         tiled::threads(variant)});
      }
    }
  }
  return tiles;
}

TEST(BankModel, CountsAColumnOfAnUnpaddedTileAndSparesABroadcast) {
  EXPECT_EQ(bank_conflicts(4, [](int lane) { return lane * 128; }), 31);
  EXPECT_EQ(bank_conflicts(16, [](int lane) { return lane * 128; }), 28);
  EXPECT_EQ(bank_conflicts(16, [](int /*lane*/) { return 0; }), 0);
}

TEST(RegisterTile, ChunksCoverATileOnce) {
  for (const Tile& tile : shipped_tiles()) {
    for (const Chunks how : tile.ways()) {
      std::set<std::pair<int, int>> seen;
      for (int index = 0; index < tile.chunks(); ++index) {
        const TilePlace at = tile.place(index, how);
        for (int i = 0; i < tile.width; ++i) {
          const int line = at.mn + (how == Chunks::k_major ? 0 : i);
          const int k = at.k + (how == Chunks::k_major ? i : 0);
          ASSERT_TRUE(line < tile.lines && k < tile.depth);
          seen.emplace(line, k);
        }
      }
      EXPECT_EQ(static_cast<int>(seen.size()), tile.lines * tile.depth);
    }
  }
}

TEST(RegisterTile, AThreadsChunksLieAtFixedDistances) {
  for (const Tile& tile : shipped_tiles()) {
    for (const Chunks how : tile.ways()) {
      const auto offset = [&](int index) { return tile.offset(tile.place(index, how)); };
      for (int index = 0; index < tile.chunks(); ++index) {
        const int thread = index % tile.threads;
        ASSERT_EQ(offset(index), offset(thread) + offset(index - thread));
      }
    }
  }
}

TEST(RegisterTile, StoresHaveNoBankConflict) {
  for (const Tile& tile : shipped_tiles()) {
    for (const Chunks how : tile.ways()) {
      for (int first = 0; first < tile.chunks(); first += 32) {
        const auto offset = [&](int lane) { return tile.offset(tile.place(first + lane, how)); };
        EXPECT_EQ(bank_conflicts(how == Chunks::k_major ? tile.sum_bytes() : kVectorBytes, offset),
                  0);
      }
    }
  }
}

TEST(RegisterTile, LoadsHaveNoBankConflict) {
  EXPECT_EQ(bank_conflicts(16, [](int lane) { return lane_row(lane) * 16; }), 0);
  EXPECT_EQ(bank_conflicts(16, [](int lane) { return lane_col(lane) * 16; }), 0);
}

TEST(RegisterTile, LanesOwnEachOutputOfAWarpOnce) {
  std::set<int> seen;
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 8 * 16; ++i) {
      const int row = lane_row(lane) * 4 + owned_mn(i / 16, kLaneRows, 4);
      const int col = lane_col(lane) * 4 + owned_mn(i % 16, kLaneCols, 4);
      ASSERT_TRUE(row < 32 && col < 128);
      seen.insert(row * 128 + col);
    }
  }
  EXPECT_EQ(seen.size(), 32U * 128U);
}

}  // namespace
}  // namespace mygemm::layout
