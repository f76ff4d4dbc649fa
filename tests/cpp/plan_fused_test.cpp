// How the planner treats products that write more than D, and those of quantised weights.
#include <gtest/gtest.h>

#include "devices.h"
#include "planner/families.h"
#include "planner/fusion.h"
#include "planner/routing.h"
#include "planner/sum_order.h"
#include "problems.h"

namespace mygemm::test {
namespace {

Problem layer(std::int64_t m, std::int64_t n, std::int64_t k) {
  Problem problem = product(DType::bf16, m, n, k);
  problem.b = row_major(DType::bf16, n, k).transposed();
  return problem;
}

Problem with_extras(Problem problem, EpilogueKind epilogue) {
  problem.epilogue = epilogue;
  problem.keeps_factors = epilogue != EpilogueKind::exponential;
  if (problem.keeps_factors) problem.activation = Activation::silu;
  return problem;
}

Problem quantized(Problem problem, WeightFormat format) {
  problem.b.quantization = {format, 128};
  return problem;
}

TEST(Extras, EveryPlanIsOneLaunchOfTheFormThatWritesThem) {
  for (const EpilogueKind epilogue : {EpilogueKind::linear, EpilogueKind::gated,
                                      EpilogueKind::gate_backward, EpilogueKind::exponential}) {
    const Problem problem = with_extras(layer(2100, 4104, 8192), epilogue);
    EXPECT_TRUE(planner::should_fuse(problem, kH100, {}));
    EXPECT_FALSE(planner::should_fuse(problem, kA100, {}));
    EXPECT_FALSE(
        planner::should_fuse(problem, kH100, {Precision::fp32, /*batch_invariant=*/true, {}}));
    for (const auto& [name, plan] : planner::explain(problem, kH100, {}).candidates) {
      ASSERT_EQ(plan.family, Family::wgmma) << name;
      EXPECT_EQ(planner::hopper_variant(plan)->kept_factors() > 0, problem.keeps_factors) << name;
      EXPECT_FALSE(plan.transpose || plan.schedule.tail || plan.schedule.splits > 1 ||
                   plan.scratch_bytes > 0)
          << name;
    }
  }
}

TEST(Extras, OnlyExponentialsTakeRowsThatEndWithinAVector) {
  Problem problem = layer(512, 50257, 768);
  problem.d.strides.row = 50304;
  EXPECT_TRUE(planner::should_fuse(with_extras(problem, EpilogueKind::exponential), kH100, {}));
  EXPECT_FALSE(planner::should_fuse(with_extras(problem, EpilogueKind::gated), kH100, {}));
}

TEST(Quantized, EveryPlanDecodesThatWidthAndLeavesTheWeightWhole) {
  for (const Device& device : {kH100, kA100}) {
    for (const std::int64_t rows : {1, 70, 900}) {
      for (const WeightFormat format : {WeightFormat::int4, WeightFormat::fp8}) {
        const Problem problem = quantized(layer(rows, 1001, 8192), format);
        for (const auto& [name, plan] : planner::explain(problem, device, {}).candidates) {
          EXPECT_NE(name.find(format == WeightFormat::int4 ? "_w4" : "_w8"), std::string::npos)
              << name;
          EXPECT_EQ(plan.transpose, plan.family == Family::wgmma) << name;
          EXPECT_EQ(plan.transpose ? plan.panel_m : plan.panel_n, problem.n) << name;
        }
      }
    }
  }
}

TEST(Quantized, ManyRowsDecodeOnceUnlessTheirBitsMustNotChange) {
  Options invariant;
  invariant.batch_invariant = true;
  const Problem few = quantized(layer(1, 4096, 4096), WeightFormat::int4);
  const Problem many = quantized(layer(20000, 4096, 4096), WeightFormat::int4);
  for (const Device& device : {kH100, kA100}) {
    EXPECT_TRUE(planner::should_fuse(few, device, {}));
    EXPECT_FALSE(planner::should_fuse(many, device, {}));
    EXPECT_TRUE(planner::should_fuse(many, device, invariant));
    EXPECT_TRUE(planner::order_of(planner::choose(few, device, invariant), few, device) ==
                planner::order_of(planner::choose(many, device, invariant), many, device));
  }
}

TEST(Quantized, RoutingLeavesOnlyTheSmallestToPyTorch) {
  const auto is_routed = [](const Problem& problem, WeightFormat format) {
    return planner::reason_to_decline(quantized(problem, format), kH100, {}) == nullptr;
  };
  EXPECT_FALSE(is_routed(layer(1, 3072, 3072), WeightFormat::int4_offset));
  EXPECT_TRUE(is_routed(layer(16, 3072, 3072), WeightFormat::int4_offset));
  EXPECT_TRUE(is_routed(layer(1, 8192, 8192), WeightFormat::int4_offset));
  EXPECT_TRUE(is_routed(layer(1, 3072, 3072), WeightFormat::int8));
  EXPECT_FALSE(is_routed(layer(1, 3072, 128), WeightFormat::int8));
}

}  // namespace
}  // namespace mygemm::test
