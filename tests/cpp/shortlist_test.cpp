#include "planner/shortlist.h"

#include <gtest/gtest.h>

#include "devices.h"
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
      EXPECT_TRUE(count > 0 && count <= 32) << count << " for " << describe(problem);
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

TEST(EarlyStart, OnlyALongProductIsADependentLaunch) {
  EXPECT_FALSE(planner::choose(product(DType::bf16, 512, 512, 512), kH100, {}).starts_early);
  EXPECT_TRUE(planner::choose(product(DType::bf16, 4096, 4096, 4096), kH100, {}).starts_early);
}

}  // namespace
}  // namespace mygemm::test
