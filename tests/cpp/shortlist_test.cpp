#include "planner/shortlist.h"

#include <gtest/gtest.h>

#include "devices.h"
#include "planner/cost/correction.h"
#include "planner/search.h"
#include "problems.h"

namespace mygemm::test {
namespace {

int plans_weighed(const Problem& problem, const Device& device, const Options& options = {}) {
  int count = 0;
  planner::search_shortlist(problem, device, options, [&](const Plan&) { ++count; });
  return count;
}

TEST(Shortlist, AModelsProductsWeighAFewPlansWhateverTheirRows) {
  for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
    for (std::int64_t rows = 1; rows < 20'000; rows += 1 + rows / 8) {
      Problem problem = product(dtype, rows, 1024, 1024);
      problem.b = problem.b.transposed();
      problem.has_c = true;
      const int count = plans_weighed(problem, kH100);
      EXPECT_TRUE(count > 0 && count <= 8) << count << " for " << describe(problem);
    }
  }
}

TEST(Shortlist, SaysNothingOfWhatWasNotTimed) {
  const Problem usual = product(DType::bf16, 512, 512, 512);
  Options invariant;
  invariant.batch_invariant = true;
  Problem strided = usual;
  strided.a.strides = {0, 1024, 2};
  EXPECT_EQ(plans_weighed(usual, kA100), 0);
  EXPECT_EQ(plans_weighed(usual, kH100, invariant), 0);
  EXPECT_EQ(plans_weighed(usual, kH100, forcing("wgmma")), 0);
  EXPECT_EQ(plans_weighed(strided, kH100), 0);
  EXPECT_EQ(plans_weighed(product(DType::bf16, 8, 8, 1 << 30), kH100), 0);
}

TEST(Shortlist, AHugeBatchOfDotProductsIsLoadedInTheOrderOfMemory) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const std::int64_t k : {48, 96, 128}) {
      const Problem problem = product(dtype, 1, 1, k, 400'000);
      EXPECT_EQ(planner::choose(problem, kH100, {}).family, Family::tiny) << describe(problem);
    }
  }
}

TEST(Shortlist, AShallowFloat32ProductIsNotStoredDownColumnsThatStraddleSectors) {
  Problem nt = product(DType::f32, 13'696, 1555, 32);
  nt.b = row_major(DType::f32, nt.n, nt.k).transposed();
  for (const Problem& problem :
       {nt, product(DType::f32, 556, 765, 46, 150), product(DType::f32, 20'000, 765, 48),
        product(DType::f32, 20'000, 1555, 48), product(DType::f32, 20'000, 3001, 48)}) {
    EXPECT_FALSE(planner::choose(problem, kH100, {}).transpose) << describe(problem);
  }
}

double correction_of(const Problem& problem, std::string_view kernel) {
  return planner::correction(problem, planner::choose(problem, kH100, forcing(kernel)), kH100);
}

TEST(Correction, IsSmallForAModelsLargestProductsThoughNoneWasTimed) {
  for (const std::int64_t m : {4096, 16384, 65536}) {
    for (const std::int64_t k : {2048, 8192}) {
      const Problem problem = product(DType::bf16, m, 128256, k);
      const double factor = correction_of(problem, "wgmma_128x256+multicast_b");
      EXPECT_TRUE(factor > 0.85 && factor < 1.2) << factor << " for " << describe(problem);
    }
  }
}

TEST(Correction, LeavesAVariantThatWasNeverTimedAlone) {
  Problem problem = product(DType::bf16, 2048, 2048, 2048);
  EXPECT_NE(correction_of(problem, "wgmma_128x256"), 1);
  problem.structure = Structure::symmetric;
  EXPECT_EQ(correction_of(problem, "wgmma_128x128_triangle"), 1);
}

TEST(EarlyStart, OnlyALongProductIsADependentLaunch) {
  EXPECT_FALSE(planner::choose(product(DType::bf16, 512, 512, 512), kH100, {}).starts_early);
  EXPECT_TRUE(planner::choose(product(DType::bf16, 4096, 4096, 4096), kH100, {}).starts_early);
}

}  // namespace
}  // namespace mygemm::test
