#include "planner/routing.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "devices.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using ::testing::HasSubstr;

/// Empty if the product is routed.
std::string reason(const Problem& problem, const Device& device, const Options& options = {}) {
  const Plan plan = planner::choose(problem, device, options);
  const char* text = planner::reason_to_decline(problem, device, options, &plan);
  return text == nullptr ? "" : text;
}

TEST(Routing, TakesAModelsProductsOnAnH100) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::c64}) {
    EXPECT_EQ(reason(product(dtype, 8192, 3072, 768), kH100), "") << name_of(dtype);
  }
  EXPECT_EQ(reason(product(DType::bf16, 1, 14336, 4096), kH100), "");
  EXPECT_EQ(reason(product(DType::bf16, 8192, 50257, 768), kH100), "");
}

TEST(Routing, LeavesEveryOtherGpuAloneWithoutPlanning) {
  for (const Gpu& gpu : kGpus) {
    const char* text =
        planner::reason_to_decline(product(DType::f16, 4096, 4096, 4096), gpu.device, {}, nullptr);
    EXPECT_EQ(text == nullptr, gpu.name == "H100") << gpu;
  }
}

TEST(Routing, SaysWhyItDeclines) {
  const Problem square = product(DType::f16, 4096, 4096, 4096);
  EXPECT_THAT(reason(square, kA100), HasSubstr("not been measured"));
  EXPECT_THAT(reason(square, h100_running(80)), HasSubstr("sm_90a"));
  EXPECT_THAT(reason(square, kH100, forcing("naive")), HasSubstr("naive"));
  EXPECT_THAT(reason(product(DType::f64, 4096, 4096, 4096), kH100), HasSubstr("float64"));
  EXPECT_THAT(reason(product(DType::c128, 4096, 4096, 4096), kH100), HasSubstr("complex128"));
  EXPECT_THAT(reason(product(DType::f16, 64, 64, 0), kH100), HasSubstr("nothing"));
  EXPECT_THAT(reason(product(DType::f16, 1, 1, 4096), kH100), HasSubstr("dot product"));
  EXPECT_THAT(reason(product(DType::c64, 512, 512, 512), kH100, forcing("tiled")),
              HasSubstr("wgmma only"));
}

TEST(Routing, LeavesWhatLostBehindAnotherKernel) {
  EXPECT_THAT(reason(product(DType::bf16, 256, 256, 256), kH100), HasSubstr("sooner"));
  EXPECT_THAT(reason(product(DType::f32, 1, 57, 2), kH100), HasSubstr("sooner"));
  EXPECT_THAT(reason(product(DType::bf16, 1536, 1536, 1536), kH100), HasSubstr("aligned"));
  EXPECT_THAT(reason(product(DType::bf16, 8192, 14336, 4096), kH100), HasSubstr("aligned"));
  EXPECT_THAT(reason(product(DType::bf16, 2229, 3908, 20), kH100), HasSubstr("thin"));
  EXPECT_THAT(reason(product(DType::f32, 170, 6480, 88), kH100, forcing("wgmma")),
              HasSubstr("pieces"));
  EXPECT_THAT(reason(product(DType::f32, 576, 2184, 40), kH100, forcing("tiled")),
              HasSubstr("tiled"));
}

TEST(Routing, TakesTf32OnlyInTheOrderOfAWeightsGradient) {
  Options tf32;
  tf32.precision = Precision::tf32;
  Problem problem = product(DType::f32, 4096, 4096, 4096);
  problem.b.strides = {0, 4096, 1};
  problem.a.strides = {0, 4096, 1};
  EXPECT_THAT(reason(problem, kH100, tf32), HasSubstr("tf32"));
  problem.a.strides = {0, 1, 4096};
  EXPECT_EQ(reason(problem, kH100, tf32), "");
}

TEST(Routing, APlanNeverOverturnsAReasonGivenWithoutOne) {
  RandomProblems problems(6);
  for (int i = 0; i < 200; ++i) {
    const Problem problem = problems.next();
    if (const char* early = planner::reason_to_decline(problem, kH100, {}, nullptr)) {
      EXPECT_EQ(reason(problem, kH100), early) << describe(problem);
    }
  }
}

TEST(Routing, IntegersAndBatchInvarianceHaveNowhereElseToGo) {
  Options invariant;
  invariant.batch_invariant = true;
  for (const DType dtype : kAllDTypes) {
    EXPECT_EQ(planner::must_route(product(dtype, 8, 8, 8), {}), is_integer(dtype));
    EXPECT_TRUE(planner::must_route(product(dtype, 8, 8, 8), invariant));
  }
}

}  // namespace
}  // namespace mygemm::test
