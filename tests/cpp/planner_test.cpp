// What the planner may choose, and does choose, on each kind of GPU.
#include "planner/planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "devices.h"
#include "kernels/hopper/spec.h"
#include "kernels/simt/tiled/spec.h"
#include "kernels/sm80/mma/spec.h"
#include "kernels/sm80/mma_fp32/spec.h"
#include "kernels/sm80/mma_outer/spec.h"
#include "kernels/sm80/wmma/spec.h"
#include "layout/k_slice.h"
#include "planner/families.h"
#include "planner/names.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using planner::choose;
using planner::explain;

bool uses_tensor_cores(const Plan& plan) {
  const std::string_view family = planner::rules_of(plan.family).name;
  return family == "wmma" || family == "mma" || family == "wgmma";
}

/// Of the families whose need depends on the variant.
int shared_bytes(const Plan& plan, const Device& device) {
  const int variant = plan.schedule.variant;
  if (plan.family == Family::tiled) return tiled::shared_bytes(tiled::kVariants[variant]);
  if (plan.family == Family::wmma) return wmma::shared_bytes(wmma::kVariants[variant]);
  if (plan.family == Family::wgmma) return hopper::kVariants[variant].shared_bytes();
  if (plan.family == Family::mma_fp32) {
    return mma_fp32::shared_bytes(mma_fp32::kVariants[variant]);
  }
  if (plan.family == Family::mma_outer) {
    return mma_outer::shared_bytes(mma_outer::kVariants[variant]);
  }
  if (plan.family != Family::mma) return 0;
  return mma::shared_bytes(mma::kVariants[variant], device.code_capability);
}

/// Stated here apart from the families' own refusals, which are under test.
void expect_runnable(const Plan& plan, const Problem& problem, const Device& device) {
  SCOPED_TRACE(planner::name_of(plan));
  const DType dtype = problem.dtype();
  if (planner::rules_of(plan.family).name == "wgmma") {
    EXPECT_TRUE(device.has_wgmma);
  } else {
    EXPECT_EQ(plan.schedule.multicast, Multicast::none);
    EXPECT_TRUE(plan.schedule.splits == 1 || plan.schedule.reduces_in_scratch());
  }
  if (uses_tensor_cores(plan) && device.code_capability < 80) {
    EXPECT_TRUE(dtype == DType::f16 || is_integer(dtype));
  }
  EXPECT_LE(shared_bytes(plan, device), device.shared_bytes_per_block);
  EXPECT_LE(plan.schedule.splits, layout::max_splits(problem.k));
  EXPECT_LE(plan.scratch_bytes, kMaxScratchBytes);
  EXPECT_TRUE(std::isfinite(plan.microseconds) && plan.microseconds > 0);
}

class EachGpu : public testing::TestWithParam<Gpu> {
 protected:
  const Device& device_ = GetParam().device;
};

INSTANTIATE_TEST_SUITE_P(Planner, EachGpu, testing::ValuesIn(kGpus),
                         testing::PrintToStringParamName());

TEST_P(EachGpu, EveryProblemGetsAPlanAndEveryPlanCanRun) {
  RandomProblems problems(1);
  for (int i = 0; i < 300 && !HasFailure(); ++i) {
    const Problem problem = problems.next();
    SCOPED_TRACE(describe(problem));
    Options options;
    options.precision = i % 4 == 0 ? Precision::tf32 : Precision::fp32;
    options.batch_invariant = i % 3 == 0;
    const auto candidates = explain(problem, device_, options).candidates;
    EXPECT_EQ(planner::name_of(choose(problem, device_, options)), candidates.front().name);
    for (const planner::Candidate& candidate : candidates) {
      expect_runnable(candidate.plan, problem, device_);
      EXPECT_GE(candidate.plan.microseconds, candidates.front().plan.microseconds);
    }
  }
}

TEST_P(EachGpu, EmptyAndLargestSizesGetAPlan) {
  constexpr std::int64_t kMost = kMaxExtent;
  const std::int64_t sizes[][4] = {{0, 8, 8, 1},     {8, 0, 8, 1},     {8, 8, 0, 1},
                                   {8, 8, 8, 0},     {kMost, 1, 1, 1}, {1, kMost, 1, 1},
                                   {1, 1, kMost, 1}, {1, 1, 1, kMost}, {9, 9, kMost, 1}};
  for (const DType dtype : kAllDTypes) {
    for (const auto& [m, n, k, batch] : sizes) {
      const Problem problem = product(dtype, m, n, k, batch);
      SCOPED_TRACE(describe(problem));
      expect_runnable(choose(problem, device_, {}), problem, device_);
    }
  }
}

TEST_P(EachGpu, KernelsWhoseCountersPassTheEdgeStopShortOfTwoToThe31) {
  const auto has_plan = [&](const Problem& problem, Family family) {
    const auto candidates = explain(problem, device_, {}).candidates;
    return std::any_of(candidates.begin(), candidates.end(),
                       [&](const auto& candidate) { return candidate.plan.family == family; });
  };
  for (const std::int64_t size : {kMaxTiledExtent, kMaxExtent}) {
    const bool fits = size == kMaxTiledExtent;
    EXPECT_EQ(has_plan(product(DType::f32, 8, 8, size), Family::mma_fp32),
              fits && device_.code_capability >= 80);
    EXPECT_EQ(has_plan(product(DType::f32, size, 4, 4), Family::outer), fits);
  }
}

TEST_P(EachGpu, Large16BitProductsUseTensorCoresAlignedOrNot) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const std::int64_t side : {4096, 4095}) {
      const Plan plan = choose(product(dtype, side, side, side), device_, {});
      SCOPED_TRACE(planner::name_of(plan));
      EXPECT_EQ(uses_tensor_cores(plan), dtype == DType::f16 || device_.code_capability >= 80);
      EXPECT_EQ(plan.family == Family::wgmma, device_.has_wgmma);
    }
  }
}

TEST_P(EachGpu, LargeInt8ProductsUseTensorCores) {
  EXPECT_TRUE(uses_tensor_cores(choose(product(DType::i8, 4096, 4096, 4096), device_, {})));
}

TEST_P(EachGpu, Float64UsesTensorCoresOnlyWhereTheyAreFast) {
  const int capability = device_.capability;
  const bool fast = capability == 80 || capability == 90 || capability == 100;
  const Plan plan = choose(product(DType::f64, 4096, 4096, 4096), device_, {});
  EXPECT_EQ(plan.family, fast && device_.code_capability >= 80 ? Family::mma : Family::tiled);
}

TEST_P(EachGpu, Float32IsRoundedToTf32OnlyOnRequest) {
  const Problem problem = product(DType::f32, 4096, 4096, 4096);
  Options options;
  for (const Precision precision : {Precision::fp32, Precision::ieee, Precision::fp16x3}) {
    options.precision = precision;
    for (const planner::Candidate& candidate : explain(problem, device_, options).candidates) {
      EXPECT_NE(candidate.plan.family, Family::mma);
      EXPECT_EQ(candidate.name.find("tf32"), std::string::npos);
      EXPECT_FALSE(precision == Precision::ieee && uses_tensor_cores(candidate.plan));
    }
  }
  options.precision = Precision::tf32;
  if (device_.capability == 80 || device_.capability == 90) {
    EXPECT_EQ(uses_tensor_cores(choose(problem, device_, options)), device_.code_capability >= 80);
  }
}

TEST_P(EachGpu, ASmallOutputWithALongKIsSplitToFillTheGpu) {
  EXPECT_GT(choose(product(DType::f16, 64, 64, 1 << 18), device_, {}).schedule.splits, 8);
  EXPECT_EQ(choose(product(DType::f16, 8192, 8192, 1024), device_, {}).schedule.splits, 1);
}

TEST(Planner, ALargeProductOnMmaTakesTheTileThatCopiesLeast) {
  for (const Device& device : {kA100, kH100}) {
    const Plan plan = choose(product(DType::bf16, 4096, 4096, 4096), device, forcing("mma"));
    EXPECT_EQ(planner::name_of(plan), "mma_128x256+plain");
  }
}

TEST(Planner, DecodeLeavesNoFewTilesToAWaveOfTheirOwn) {
  for (const std::int64_t tiles : {133, 140, 160, 266, 280}) {
    Problem problem = product(DType::bf16, 2, 64 * tiles, 6144);
    problem.b = row_major(DType::bf16, problem.n, problem.k).transposed();
    const Plan plan = choose(problem, kH100, forcing("wgmma"));
    const hopper::Division division =
        hopper::divide(plan.transpose ? problem.transposed() : problem, plan.schedule, kH100);
    const std::int64_t last_wave = division.jobs - (division.waves - 1) * division.clusters;
    EXPECT_GE(2 * last_wave, division.clusters) << tiles << ' ' << planner::name_of(plan);
  }
}

TEST(CarveOut, PersistentGridsStayWithinTheSmsThatAreLeft) {
  const Problem problem = product(DType::bf16, 4096, 4096, 4096);
  for (const int sms : {1, 3, 100, 131}) {
    const Device device = carved_to(kH100, sms);
    for (const auto& [name, plan] : explain(problem, device, forcing("wgmma")).candidates) {
      const hopper::Division division =
          hopper::divide(plan.transpose ? problem.transposed() : problem, plan.schedule, device);
      EXPECT_LE(division.cluster_size, sms) << name;
      if (plan.schedule.reduction == Reduction::cluster) continue;  // One job each: not persistent.
      EXPECT_LE(division.clusters * division.cluster_size,
                sms * hopper::kVariants[plan.schedule.variant].blocks_per_sm)
          << name;
    }
  }
}

TEST(CarveOut, HalfTheSmsTakeAboutTwiceAsLong) {
  const Problem problem = product(DType::f16, 8192, 8192, 8192);
  for (const Device& device : {kA100, kH100}) {
    const double ratio = choose(problem, carved_to(device, device.sm_count / 2), {}).microseconds /
                         choose(problem, device, {}).microseconds;
    EXPECT_NEAR(ratio, 2, 0.5);
  }
}

}  // namespace
}  // namespace mygemm::test
