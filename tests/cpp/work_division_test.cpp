// The arithmetic that divides a product among blocks and threads.
#include <gtest/gtest.h>

#include <cstdint>
#include <set>
#include <utility>

#include "core/problem.h"
#include "layout/divisor.h"
#include "layout/k_slice.h"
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
  for (const std::int64_t k :
       std::initializer_list<std::int64_t>{1, 64, 65, 1000, 4096, kMaxExtent}) {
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

TEST(Divisor, IsExactOverTheWholeRange) {
  constexpr int kLargest = static_cast<int>(kMaxExtent);
  for (int small = 1; small <= 1100; ++small) {
    for (const int divisor : {small, (1 << 20) - 550 + small, kLargest - small + 1}) {
      const Divisor fast = Divisor::of(divisor);
      // The error grows with the dividend, so the last multiples are where it would show.
      const int last = kLargest / divisor * divisor;
      for (const int dividend : {0, 1, divisor - 1, divisor, last - 1, last, kLargest}) {
        ASSERT_EQ(fast.divide(dividend).quotient, dividend / divisor);
        ASSERT_EQ(fast.divide(dividend).remainder, dividend % divisor);
      }
    }
  }
}

}  // namespace
}  // namespace mygemm::layout
