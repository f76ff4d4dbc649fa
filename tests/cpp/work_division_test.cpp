// The arithmetic that divides a product among blocks and threads.
#include <gtest/gtest.h>

#include <cstdint>
#include <set>
#include <utility>

#include "core/problem.h"
#include "layout/k_slice.h"
#include "layout/small_divisor.h"
#include "layout/tile_order.h"

namespace mygemm::layout {
namespace {

TEST(TileOrder, VisitsEveryTileOnce) {
  for (int rows = 1; rows <= 9; ++rows) {
    for (int cols = 1; cols <= 5; ++cols) {
      for (int band = 1; band <= rows; ++band) {
        const TileOrder order{rows, cols, band};
        std::set<std::pair<int, int>> seen;
        for (int index = 0; index < order.count(); ++index) {
          const auto [row, col] = order[index];
          ASSERT_TRUE(row >= 0 && row < rows && col >= 0 && col < cols);
          seen.emplace(row, col);
        }
        EXPECT_EQ(static_cast<int>(seen.size()), rows * cols);
      }
    }
  }
}

TEST(TileOrder, WalksBandsColumnByColumnAndTurnsRound) {
  constexpr TileOrder order{3, 3, 2};
  const int expected[][2] = {{0, 0}, {1, 0}, {0, 1}, {1, 1}, {0, 2},
                             {1, 2}, {2, 2}, {2, 1}, {2, 0}};
  for (int index = 0; index < order.count(); ++index) {
    EXPECT_EQ(order[index].row, expected[index][0]);
    EXPECT_EQ(order[index].col, expected[index][1]);
  }
}

TEST(KSlice, SlicesCoverKInWholeUnitsOfNearlyEqualNumber) {
  for (const std::int64_t k : {std::int64_t{1}, {64}, {65}, {1000}, {4096}, kMaxExtent}) {
    for (int splits = 1; splits <= smaller<std::int64_t>(max_splits(k), 70); ++splits) {
      const auto units = [](KSlice slice) { return ceil_div(slice.end - slice.begin, kSliceUnit); };
      const std::int64_t longest = units(k_slice(k, splits, 0));
      std::int64_t end = 0;
      for (int index = 0; index < splits; ++index) {
        const KSlice slice = k_slice(k, splits, index);
        ASSERT_EQ(slice.begin, end);
        ASSERT_EQ(slice.begin % kSliceUnit, 0);
        ASSERT_GT(slice.end, slice.begin);
        ASSERT_TRUE(units(slice) == longest || units(slice) == longest - 1);
        end = slice.end;
      }
      EXPECT_EQ(end, k);
    }
  }
}

TEST(KSlice, AnEmptyKIsOneEmptySlice) {
  EXPECT_EQ(max_splits(0), 1);
  EXPECT_EQ(k_slice(0, 1, 0).begin, 0);
  EXPECT_EQ(k_slice(0, 1, 0).end, 0);
}

TEST(SmallDivisor, IsExactUpToItsLimit) {
  EXPECT_EQ(SmallDivisor::of(1).divide(1'000'000'007).quotient, 1'000'000'007);
  for (int divisor = 2; divisor <= 1100; ++divisor) {
    const SmallDivisor small = SmallDivisor::of(divisor);
    // The error grows with the dividend, so the top of the range is where it would show.
    const auto limit = static_cast<int>(kMaxExtent / divisor);
    for (int i = 0; i <= 2 * divisor; ++i) {
      for (const int dividend : {i, limit - i}) {
        ASSERT_EQ(small.divide(dividend).quotient, dividend / divisor);
        ASSERT_EQ(small.divide(dividend).remainder, dividend % divisor);
      }
    }
  }
}

}  // namespace
}  // namespace mygemm::layout
