#include "layout/lines.h"

#include <gtest/gtest.h>

#include <cstdint>

namespace mygemm::layout {
namespace {

Lines lines(std::int64_t batch, std::int64_t extent, std::int64_t k, Strides strides,
            bool aligned = true) {
  return lines_of({DType::f16, strides, aligned}, batch, extent, k);
}

TEST(Lines, RowMajorRunsAlongKForAButNotForB) {
  Problem problem{1, 16, 8, 32, {DType::f32, {0, 40, 1}}, {DType::f32, {0, 12, 1}}, {}, {}};
  const Lines a = lines_of_a(problem);
  const Lines b = lines_of_b(problem);
  EXPECT_EQ(a.major, Major::k);
  EXPECT_EQ(a.length, 32);
  EXPECT_EQ(a.pitch, 40);
  EXPECT_EQ(a.extent(), 16);
  EXPECT_EQ(b.major, Major::mn);
  EXPECT_EQ(b.length, 8);
  EXPECT_EQ(b.pitch, 12);
  EXPECT_EQ(b.k(), 32);
  EXPECT_EQ(lines_of_a(problem.transposed()).major, Major::mn);
}

TEST(Lines, VectorsNeedAUnitStepAndEverythingElseAligned) {
  EXPECT_TRUE(lines(2, 16, 30, {512, 32, 1}).vectorizable());
  EXPECT_FALSE(lines(2, 16, 30, {516, 32, 1}).vectorizable());
  EXPECT_FALSE(lines(2, 16, 30, {1024, 36, 1}).vectorizable());
  EXPECT_FALSE(lines(2, 16, 30, {1024, 64, 2}).vectorizable());
  EXPECT_FALSE(lines(2, 16, 30, {512, 32, 1}, false).vectorizable());
  EXPECT_TRUE(lines(2, 16, 30, {1024, 36, 1}).has_vectors(4));
}

TEST(Lines, ThatOverlapHaveVectorsButAreNotDense) {
  for (const std::int64_t pitch : {0, 8}) {
    const Lines overlapping = lines(1, 16, 30, {0, pitch, 1});
    EXPECT_TRUE(overlapping.has_vectors(8));
    EXPECT_FALSE(overlapping.dense());
    EXPECT_FALSE(overlapping.vectorizable());
  }
}

TEST(Lines, TheStrideOfASizeOfOneIsIgnored) {
  const Lines row = lines(1, 1, 30, {7, 3, 1});
  EXPECT_EQ(row.major, Major::k);
  EXPECT_TRUE(row.vectorizable());
  const Lines column = lines(1, 30, 1, {7, 1, 1});
  EXPECT_EQ(column.major, Major::mn);
  EXPECT_TRUE(column.vectorizable());
}

TEST(Lines, ASharedMatrixIsOneEntry) {
  EXPECT_EQ(lines(5, 16, 30, {0, 32, 1}).entries, 1);
  EXPECT_EQ(lines(5, 16, 30, {512, 32, 1}).entries, 5);
}

TEST(Lines, SpanEndsWithTheLastElement) {
  for (const Strides strides : {Strides{600, 32, 1}, {600, 1, 17}, {0, 70, 2}, {3, 0, 5}}) {
    for (const std::int64_t extent : {1, 16}) {
      for (const std::int64_t k : {1, 30}) {
        EXPECT_EQ(lines(3, extent, k, strides).span(), strides.offset(2, extent - 1, k - 1) + 1);
      }
    }
  }
}

}  // namespace
}  // namespace mygemm::layout
