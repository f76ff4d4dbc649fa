// The tiles that wgmma reads, aligned and skewed.
#include "layout/wgmma_tile.h"

#include <gtest/gtest.h>

#include <set>

#include "bank_conflicts.h"
#include "layout/skewed_tile.h"

namespace mygemm::layout {
namespace {

// In the PTX manual's matrix descriptor, bits 0-13 hold the address, 16-29 the leading and 32-45
// the stride byte offset, all over 16. Bits 62-63 are 1, 2 or 3 for a swizzle of 128, 64 or 32.
TEST(WgmmaTile, DescriptorsHaveTheManualsBits) {
  EXPECT_EQ((WgmmaTile{Major::k, 128}.descriptor(0x400)), 0x4000'0040'0001'0040U);
  EXPECT_EQ((WgmmaTile{Major::mn, 128}.descriptor(0x400)), 0x4000'0040'0200'0040U);
  EXPECT_EQ((WgmmaTile{Major::mn, 96}.descriptor(0x8000)), 0x8000'0020'0100'0800U);
  EXPECT_EQ((WgmmaTile{Major::mn, 48}.descriptor(0x38C00)), 0xC000'0010'0080'38C0U);
}

TEST(WgmmaTile, ADescriptorIgnoresTheBlocksRankInItsCluster) {
  constexpr WgmmaTile tile{Major::k, 64};
  EXPECT_EQ(tile.descriptor(0x0300'0400), tile.descriptor(0x400));
}

TEST(WgmmaTile, AMovedDescriptorIsThatOfTheNewAddress) {
  for (const Major major : {Major::k, Major::mn}) {
    const WgmmaTile tile{major, 256};
    const int offset = tile.offset(192, 48);
    EXPECT_EQ(moved(tile.descriptor(0x20400), offset), tile.descriptor(0x20400 + offset));
  }
}

TEST(WgmmaTile, OffsetsFollowTheLines) {
  EXPECT_EQ((WgmmaTile{Major::k, 128}.offset(64, 16)), 64 * 128 + 32);
  EXPECT_EQ((WgmmaTile{Major::mn, 128}.offset(64, 16)), 64 * 128 + 16 * 128);
  EXPECT_EQ((WgmmaTile{Major::mn, 96}.offset(64, 16)), 2 * 64 * 64 + 16 * 64);
}

TEST(WgmmaTile, WholeBoxesFillItAndStartWhereTheSwizzleDoes) {
  for (const Major major : {Major::k, Major::mn}) {
    for (int extent = 16; extent <= 256; extent += 16) {
      const WgmmaTile tile{major, extent};
      EXPECT_EQ(tile.bytes() % tile.box_bytes(), 0) << extent;
      EXPECT_EQ(tile.box_bytes() % (8 * tile.line_bytes()), 0) << extent;
    }
  }
}

TEST(Swizzle, PermutesEachLineAndSpreadsEachColumnOverTheBanks) {
  EXPECT_EQ(swizzled_128(0, 3), 0x030);
  EXPECT_EQ(swizzled_128(13, 3), 0x6E0);
  for (int line = 0; line < 16; ++line) {
    std::set<int> chunks;
    for (int chunk = 0; chunk < 8; ++chunk) chunks.insert(swizzled_128(line, chunk) - line * 128);
    EXPECT_EQ(chunks, (std::set<int>{0, 16, 32, 48, 64, 80, 96, 112}));
  }
  for (int chunk = 0; chunk < 8; ++chunk) {
    EXPECT_EQ(test::bank_conflicts(16, [&](int lane) { return swizzled_128(lane, chunk); }), 0);
  }
}

TEST(SkewedTile, RunsFillEveryLineOnceFromTheirOwnPhase) {
  for (const Major major : {Major::k, Major::mn}) {
    const SkewedTile tile{major};
    std::set<int> lines;
    for (int index = 0; index < SkewedTile::kRuns; ++index) {
      const SkewedTile::Run run = tile.run(index);
      lines.insert(run.line);
      // An MN-major line of the operand feeds the same line of two boxes.
      const int operand_line = major == Major::k ? run.line : run.line % SkewedTile::kDepth;
      const int skipped_bytes = major == Major::k ? 0 : run.line / SkewedTile::kDepth * 128;
      EXPECT_EQ(run.phase, operand_line % 8);
      EXPECT_EQ(run.source, operand_line % 8 * tile.box_bytes() +
                                operand_line / 8 * tile.line_bytes() + skipped_bytes);
      EXPECT_LE(run.source + (SkewedTile::kRunChunks + 1) * 16, tile.bytes());
    }
    EXPECT_EQ(lines.size(), 128U);
    EXPECT_EQ(*lines.begin(), 0);
    EXPECT_EQ(*lines.rbegin(), 127);
    EXPECT_EQ(tile.box_bytes() % 128, 0) << "TMA writes at multiples of 128 bytes";
  }
}

TEST(SkewedTile, RunsAreReadAndWrittenWithoutConflicts) {
  for (const Major major : {Major::k, Major::mn}) {
    const SkewedTile tile{major};
    for (int first = 0; first < SkewedTile::kRuns; first += 32) {
      for (int chunk = 0; chunk < SkewedTile::kRunChunks; ++chunk) {
        const auto read = [&](int lane) { return tile.run(first + lane).source + 16 * chunk; };
        const auto write = [&](int lane) {
          return swizzled_128(tile.run(first + lane).line, chunk);
        };
        EXPECT_EQ(test::bank_conflicts(16, read), 0);
        EXPECT_EQ(test::bank_conflicts(16, write), 0);
      }
    }
  }
}

}  // namespace
}  // namespace mygemm::layout
