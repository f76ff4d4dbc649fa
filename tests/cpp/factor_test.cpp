#include "kernels/common/factor.h"

#include <gtest/gtest.h>

namespace mygemm {
namespace {

Problem with_a(std::int64_t batch, std::int64_t m, std::int64_t k, Strides strides) {
  Problem problem;
  problem.batch = batch;
  problem.m = m;
  problem.n = 8;
  problem.k = k;
  problem.a.strides = strides;
  return problem;
}

TEST(Factor, RowMajorIsKMajorForAButNotForB) {
  Problem problem = with_a(1, 16, 32, {0, 32, 1});
  problem.b.strides = {0, 8, 1};
  EXPECT_TRUE(factor_a(problem).k_major);
  EXPECT_FALSE(factor_b(problem).k_major);
  EXPECT_EQ(factor_b(problem).offset(0, 3, 5), problem.b.strides.offset(0, 5, 3));
}

TEST(Factor, VectorsNeedAUnitStepAndEverythingElseAligned) {
  EXPECT_TRUE(factor_a(with_a(2, 16, 30, {512, 32, 1})).has_vectors(8));
  EXPECT_FALSE(factor_a(with_a(2, 16, 30, {516, 32, 1})).has_vectors(8));
  EXPECT_FALSE(factor_a(with_a(2, 16, 30, {1024, 36, 1})).has_vectors(8));
  EXPECT_FALSE(factor_a(with_a(2, 16, 30, {1024, 64, 2})).has_vectors(8));
  Problem shifted = with_a(2, 16, 30, {512, 32, 1});
  shifted.a.aligned = false;
  EXPECT_FALSE(factor_a(shifted).has_vectors(8));
}

TEST(Factor, TheStrideOfAnExtentOfOneIsIgnored) {
  EXPECT_TRUE(factor_a(with_a(1, 1, 30, {7, 3, 1})).has_vectors(8));
  const Factor column = factor_a(with_a(1, 30, 1, {7, 1, 1}));
  EXPECT_FALSE(column.k_major);
  EXPECT_TRUE(column.has_vectors(8));
}

}  // namespace
}  // namespace mygemm
