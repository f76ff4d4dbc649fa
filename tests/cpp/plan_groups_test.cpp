// How the planner treats grouped products.
#include <gtest/gtest.h>

#include <string>

#include "devices.h"
#include "planner/families.h"
#include "planner/fusion.h"
#include "planner/names.h"
#include "planner/planner.h"
#include "planner/routing.h"
#include "planner/sum_order.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using planner::choose;

/// As a layer with (groups, N, K) weights has it: forward, or for the weights' gradient.
Problem grouped(Cut cut, DType dtype, std::int64_t groups, std::int64_t rows, std::int64_t n,
                std::int64_t k) {
  Problem problem =
      cut == Cut::k ? product(dtype, n, k, rows, groups) : product(dtype, rows, n, k, groups);
  problem.cut = cut == Cut::k ? Cut::k : Cut::m;
  if (cut == Cut::k) {
    problem.a = row_major(dtype, rows, n).transposed();
  } else {
    problem.b = row_major(dtype, n, k).transposed();
  }
  problem.a.strides.batch = (cut == Cut::k ? problem.b : problem.d).strides.batch = 0;
  return cut == Cut::n ? problem.transposed() : problem;
}

TEST(Groups, EveryGpuHasOneLaunchWithoutScratchForEachFormAndDtype) {
  for (const Gpu& gpu : kGpus) {
    for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
      for (const Cut cut : {Cut::m, Cut::n, Cut::k}) {
        for (const std::int64_t k : {0, 33, 4096}) {
          const Plan plan = choose(grouped(cut, dtype, 70000, 999, 64, k), gpu.device, {});
          EXPECT_EQ(plan.scratch_bytes, 0) << gpu;
          EXPECT_EQ(plan.schedule.splits, 1) << gpu;
          EXPECT_EQ(plan.transpose, cut == Cut::n) << gpu;
        }
      }
    }
  }
}

TEST(Groups, TheInvariantOrderDependsOnNoSizeOrAlignment) {
  Options options;
  options.batch_invariant = true;
  for (const Gpu& gpu : kGpus) {
    for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
      const auto order = [&](const Problem& problem) {
        return planner::order_of(choose(problem, gpu.device, options), problem, gpu.device);
      };
      for (const Cut cut : {Cut::m, Cut::k}) {
        EXPECT_TRUE(order(grouped(cut, dtype, 1, 1, 3, 5)) ==
                    order(grouped(cut, dtype, 64, 65536, 2048, 768)))
            << gpu;
      }
    }
  }
}

TEST(Groups, TheTileFollowsTheAverageGroup) {
  const auto tile_m = [](std::int64_t rows) {
    const Plan plan = choose(grouped(Cut::m, DType::bf16, 128, rows, 1536, 2048), kH100, {});
    return plan.family == Family::wgmma ? planner::hopper_variant(plan)->tile_m : 0;
  };
  EXPECT_EQ(tile_m(8), 64);
  EXPECT_EQ(tile_m(65536), 128);
}

TEST(Groups, KernelsAndStepsThatCannotServeThemSayWhy) {
  const Problem problem = grouped(Cut::m, DType::bf16, 8, 512, 256, 512);
  const auto says = [&](const Problem& asked, const char* kernel, const char* reason) {
    return refusal(asked, kH100, forcing(kernel)).find(reason) != std::string::npos;
  };
  EXPECT_TRUE(says(grouped(Cut::m, DType::bf16, 2, kMaxExtent, 1, 1), "", "too close to 2^31"));
  EXPECT_TRUE(says(problem, "gemv", "no grouped product"));
  EXPECT_TRUE(says(problem, "mma_64x64+split2", "one launch"));
  EXPECT_TRUE(
      says(product(DType::bf16, 512, 256, 512), "wgmma_128x256_grouped", "grouped products only"));
}

TEST(Groups, BFloat16IsLeftToPyTorchWhereWgmmaCannotLoadIt) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    Problem problem = grouped(Cut::k, dtype, 8, 4096, 1024, 2048);
    EXPECT_EQ(planner::reason_to_decline(problem, kH100, {}), nullptr);
    problem.a.strides = {0, problem.k, 1};
    EXPECT_EQ(planner::reason_to_decline(problem, kH100, {}) != nullptr, dtype == DType::bf16);
  }
}

TEST(Groups, AGateIsNeverLeftToTheReduceKernel) {
  Problem problem = grouped(Cut::m, DType::bf16, 32, 128, 192, 512);
  problem.epilogue = EpilogueKind::gated;
  problem.activation = Activation::silu;
  for (const bool gathers : {false, true}) {
    problem.gathers_a = gathers;
    for (const planner::Candidate& candidate : planner::explain(problem, kH100, {}).candidates) {
      EXPECT_EQ(candidate.plan.finish, Finish::none) << candidate.name;
    }
  }
}

TEST(Groups, OnlyWgmmaGathersAndOnlyAlignedLines) {
  Problem problem = grouped(Cut::m, DType::bf16, 128, 1, 1536, 2048);
  problem.gathers_a = true;
  EXPECT_TRUE(planner::should_fuse(problem, kH100, {}));
  EXPECT_FALSE(planner::should_fuse(problem, kA100, {}));
  problem.a.strides.row += 1;
  EXPECT_FALSE(planner::should_fuse(problem, kH100, {}));
}

}  // namespace
}  // namespace mygemm::test
