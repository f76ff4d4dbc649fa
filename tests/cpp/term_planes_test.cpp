#include "layout/term_planes.h"

#include <gtest/gtest.h>

#include <set>

#include "bank_conflicts.h"
#include "layout/fed_tile.h"
#include "layout/wgmma_tile.h"

namespace mygemm::layout {
namespace {

TEST(TermPlanes, ChunksFillAStepExactly) {
  constexpr int kLines = 24;
  for (const int terms : {1, 2, 3}) {
    const TermPlanes planes{terms};
    std::set<int> offsets;
    for (int line = 0; line < kLines; ++line) {
      for (int term = 0; term < planes.terms; ++term) {
        for (int chunk = 0; chunk < TermPlanes::kChunks; ++chunk) {
          EXPECT_TRUE(offsets.insert(planes.offset(line, term, chunk)).second);
        }
      }
    }
    EXPECT_EQ(offsets.size(), planes.bytes(kLines) / kVectorBytes);
    EXPECT_EQ(*offsets.rbegin(), planes.bytes(kLines) - kVectorBytes);
  }
}

TEST(TermPlanes, ADescriptorLeadsWgmmaToBothCoreMatrices) {
  const TermPlanes planes{3};
  constexpr int kAddress = 0x30000;
  // The PTX manual's layout without a swizzle: start, leading and stride offsets, in 16 bytes.
  const std::uint64_t descriptor = planes.pair(planes.descriptor(kAddress), 1, 2, 1);
  const auto field = [&](int bit) { return static_cast<int>(descriptor >> bit & 0x3FFF) * 16; };
  EXPECT_EQ(descriptor >> 62, 0);
  for (int line = 0; line < 24; ++line) {
    for (int half = 0; half < 2; ++half) {
      EXPECT_EQ(field(0) + half * field(16) + line / 8 * field(32) + line % 8 * 16,
                kAddress + planes.offset(line, 1 + half, 2));
    }
  }
}

TEST(FedTile, EightWarpsHoldEveryRowOnceAndLoadWithoutConflicts) {
  std::set<int> rows;
  for (int warp = 0; warp < 8; ++warp) {
    for (int lane = 0; lane < 32; ++lane) {
      const int row = FedTile::row(warp, lane);
      EXPECT_EQ(row, FedTile::row(warp, lane / 4 * 4)) << "four lanes share their rows";
      EXPECT_EQ(FedTile::offset(row + 1, lane), FedTile::offset(row, lane) + 4);
      rows.insert({row, row + 1});
    }
    for (int k = 0; k < FedTile::kBoxSide; k += 4) {
      const auto offset = [&](int lane) {
        return FedTile::offset(FedTile::row(warp, lane), k + lane % 4);
      };
      EXPECT_EQ(test::bank_conflicts(8, offset), 0);
    }
  }
  EXPECT_EQ(rows.size(), 128);
  EXPECT_EQ(*rows.rbegin(), 127);
}

}  // namespace
}  // namespace mygemm::layout
