// How the planner treats integers and scaled products.
#include <gtest/gtest.h>

#include <cstdint>
#include <string>

#include "devices.h"
#include "kernels/finish/reduce/spec.h"
#include "kernels/prepare/bytes/spec.h"
#include "layout/k_slice.h"
#include "planner/families.h"
#include "planner/fusion.h"
#include "planner/names.h"
#include "planner/planner.h"
#include "planner/routing.h"
#include "planner/steps.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using planner::choose;
using planner::explain;

/// Both operands are K-major.
Problem linear_layer(DType dtype, std::int64_t m, std::int64_t n, std::int64_t k) {
  Problem problem = product(dtype, m, n, k);
  problem.b = row_major(dtype, n, k).transposed();
  problem.d.dtype = accumulator_of(dtype);
  return problem;
}

Problem with_scales(Problem problem) {
  problem.epilogue = EpilogueKind::scaled;
  problem.scale_a = Scale::vector;
  problem.scale_b = Scale::whole;
  problem.d.dtype = DType::bf16;
  return problem;
}

std::int64_t longest_slice(std::int64_t k, const Plan& plan) {
  return layout::k_slice(k, plan.schedule.scratch_slices(), 0).end;
}

TEST(EightBit, AlignedKMajorOperandsNeedNoScratchFromOneRowUp) {
  for (const std::int64_t m : {1, 17, 4096}) {
    for (const Problem& problem : {linear_layer(DType::i8, m, 4096, 4096),
                                   with_scales(linear_layer(DType::i8, m, 4096, 4096)),
                                   with_scales(linear_layer(DType::e5m2, m, 4096, 4096))}) {
      const Plan plan = choose(problem, kH100, forcing("wgmma"));
      EXPECT_EQ(plan.family, Family::wgmma) << describe(problem);
      EXPECT_EQ(plan.scratch_bytes, 0) << describe(problem);
    }
  }
}

TEST(EightBit, AnMnMajorOperandIsPacked) {
  Problem problem = product(DType::i8, 4096, 4096, 4000);
  problem.d.dtype = DType::i32;
  const Plan plan = choose(problem, kH100, {});
  EXPECT_EQ(plan.family, Family::wgmma);
  EXPECT_TRUE((plan.transpose ? plan.prepare_a : plan.prepare_b) == Prepare::pack &&
              (plan.transpose ? plan.prepare_b : plan.prepare_a) == Prepare::none);
  EXPECT_EQ(plan.scratch_bytes, 4096 * bytes::plane_length(4000));
  EXPECT_NE(refusal(problem, kH100, forcing("wgmma_128x256_int8+plain")).find("K-major"),
            std::string::npos);
}

TEST(Bytes, LargeProductsOfWideIntegersUseTensorCoresOnEveryGpu) {
  for (const Gpu& gpu : kGpus) {
    for (const DType dtype : {DType::i16, DType::i32, DType::i64}) {
      const Problem problem = product(dtype, 4096, 4096, 4096);
      SCOPED_TRACE(describe(problem));
      Options options;
      const Plan plan = choose(problem, gpu.device, options);
      EXPECT_EQ(plan.passes, size_of(dtype)) << planner::name_of(plan);
      options.scratch_limit = 0;
      EXPECT_EQ(choose(problem, gpu.device, options).family, Family::tiled);
    }
  }
}

TEST(Bytes, NoSumOfAnInt64ProductsLowPositionsCanWrap) {
  for (const std::int64_t k : {16384, 16385, 100000, 5000000}) {
    const Problem problem = product(DType::i64, 200, 300, k);
    for (const auto& [name, plan] : explain(problem, kH100, {}).candidates) {
      if (plan.prepare() != Prepare::bytes) continue;
      const Problem lowest = planner::kernel_problem(planner::first_panel(problem, plan), plan);
      EXPECT_LE(longest_slice(bytes::product_at(3, lowest).k, plan) * 255 * 255, UINT32_MAX)
          << name << " at K = " << k;
    }
  }
}

TEST(Scaled, NoSumOfInt8CanOverflow) {
  for (const std::int64_t k : {reduce::kLongestInt8Slice + 1, std::int64_t{3000000}}) {
    const Problem problem = with_scales(linear_layer(DType::i8, 2048, 2048, k));
    for (const Device& device : {kA100, kH100}) {
      const auto candidates = explain(problem, device, {}).candidates;
      EXPECT_NE(candidates.front().plan.family, Family::naive);
      for (const auto& [name, plan] : candidates) {
        EXPECT_EQ(plan.panel_k, k) << name;
        if (plan.family == Family::naive) continue;  // Its sums have 64 bits.
        EXPECT_LE(longest_slice(k, plan) * 128 * 128, INT32_MAX) << name;
      }
    }
  }
}

TEST(Scaled, EveryGpuHasAPlanWithOrWithoutScratch) {
  for (const Gpu& gpu : kGpus) {
    for (const DType dtype : {DType::e4m3, DType::i8}) {
      Problem problem = with_scales(product(dtype, 4096, 4096, 4096));
      if (dtype == DType::e4m3) problem.b.dtype = DType::e5m2;
      Options options;
      const Family family = choose(problem, gpu.device, options).family;
      EXPECT_TRUE(gpu.device.has_wgmma ? family == Family::wgmma
                                       : family == Family::mma || family == Family::wmma);
      options.scratch_limit = 0;
      EXPECT_EQ(choose(problem, gpu.device, options).family, Family::naive);
    }
  }
}

TEST(Scaled, BatchInvarianceFixesOneOrderForFp8) {
  Options options;
  options.batch_invariant = true;
  for (const Gpu& gpu : kGpus) {
    const Plan first =
        choose(with_scales(linear_layer(DType::e4m3, 1, 256, 7168)), gpu.device, options);
    for (const std::int64_t m : {1, 16, 5000}) {
      const Problem problem = with_scales(product(DType::e4m3, m, 256, 7168));
      for (const auto& [name, plan] : explain(problem, gpu.device, options).candidates) {
        EXPECT_EQ(planner::rules_of(plan.family).summation,
                  planner::rules_of(first.family).summation)
            << name;
        EXPECT_EQ(plan.schedule.splits, first.schedule.splits) << name;
      }
    }
  }
}

Problem with_blocks(Problem problem, Scale of_a, Scale of_b) {
  problem = with_scales(problem);
  problem.scale_a = of_a;
  problem.scale_b = of_b;
  return problem;
}

constexpr Scale kBlocks[] = {Scale::line_blocks, Scale::square_blocks};

TEST(BlockScales, EveryPlanAppliesThemInItsSums) {
  for (const Scale of_a : kBlocks) {
    for (const Scale of_b : kBlocks) {
      const Problem problem = with_blocks(product(DType::e4m3, 300, 700, 4000), of_a, of_b);
      for (const auto& [name, plan] : explain(problem, kH100, {}).candidates) {
        const Problem seen =
            planner::kernel_problem(plan.transpose ? problem.transposed() : problem, plan);
        EXPECT_TRUE(seen.has_block_scales()) << name;
        if (plan.family == Family::naive) continue;
        const hopper::Variant* variant = planner::hopper_variant(plan);
        ASSERT_TRUE(variant != nullptr && variant->has_block_scales()) << name;
        EXPECT_TRUE(variant->math == hopper::Math::fp8_lines ||
                    seen.scale_b == Scale::square_blocks)
            << name;
        EXPECT_FALSE(variant->quantizes()) << name;
      }
    }
  }
}

TEST(BlockScales, ALinearLayerIsOneLaunchOnHopperAndIsDequantisedElsewhere) {
  for (const std::int64_t m : {1, 64, 4096}) {
    const Problem problem = with_blocks(linear_layer(DType::e4m3, m, 7168, 2048),
                                        Scale::line_blocks, Scale::square_blocks);
    for (const Gpu& gpu : kGpus)
      EXPECT_EQ(planner::should_fuse(problem, gpu.device, {}), gpu.device.has_wgmma) << gpu;
    const Plan plan = choose(problem, kH100, {});
    EXPECT_EQ(plan.family, Family::wgmma);
    EXPECT_EQ(plan.scratch_bytes, 0);
  }
}

TEST(BlockScales, PanelsStartAtWholeSquares) {
  const Problem problem = with_blocks(product(DType::e4m3, 5000, 7000, 4000), Scale::square_blocks,
                                      Scale::square_blocks);
  Options options;
  options.scratch_limit = 3 << 20;
  const Plan plan = choose(problem, kH100, options);
  EXPECT_EQ(plan.panel_k, problem.k);
  const Problem oriented = plan.transpose ? problem.transposed() : problem;
  EXPECT_TRUE(plan.panel_m < oriented.m || plan.panel_n < oriented.n);
  EXPECT_TRUE(plan.panel_m == oriented.m || plan.panel_m % kScaleBlock == 0);
  EXPECT_TRUE(plan.panel_n == oriented.n || plan.panel_n % kScaleBlock == 0);
}

Problem scaled_groups(Cut cut, Scale of_a, Scale of_b, std::int64_t k) {
  Problem problem = with_blocks(linear_layer(DType::e4m3, 4000, 1536, k), of_a, of_b);
  problem.batch = 32;
  problem.cut = cut;
  if (cut != Cut::n) problem.a.strides.batch = 0;
  if (cut != Cut::m) problem.b.strides.batch = 0;
  if (cut != Cut::k) problem.d.strides.batch = 0;
  return problem;
}

TEST(ScaledGroups, HaveOneLaunchOnHopperUnlessKIsZero) {
  Options invariant;
  invariant.batch_invariant = true;
  for (const Cut cut : {Cut::m, Cut::n, Cut::k}) {
    for (const Scale scale :
         {Scale::whole, Scale::vector, Scale::line_blocks, Scale::square_blocks}) {
      const Problem problem =
          scaled_groups(cut, is_in_blocks(scale) ? Scale::line_blocks : scale, scale, 2048);
      EXPECT_TRUE(planner::should_fuse(problem, kH100, {}));
      EXPECT_FALSE(planner::should_fuse(problem, kA100, {}));
      EXPECT_FALSE(planner::should_fuse(scaled_groups(cut, scale, scale, 0), kH100, {}));
      EXPECT_EQ(planner::should_fuse(problem, kH100, invariant), cut != Cut::k);
      EXPECT_EQ(choose(problem, kH100, invariant).family, Family::wgmma);
      for (const auto& [name, plan] : explain(problem, kH100, {}).candidates) {
        EXPECT_EQ(plan.family, Family::wgmma) << name;
        EXPECT_EQ(plan.scratch_bytes, 0) << name;
        EXPECT_EQ(plan.transpose, cut == Cut::n) << name;
      }
    }
  }
}

TEST(Scaled, OnlyALargeDenseProductWithFastSumsIsLeftToPyTorch) {
  const Problem large = with_scales(linear_layer(DType::e4m3, 4096, 4096, 4096));
  EXPECT_EQ(planner::reason_to_decline(large, kH100, {}), nullptr);
  EXPECT_NE(planner::reason_to_decline_fast_sums(large), nullptr);
  for (const Problem& problem : {with_scales(linear_layer(DType::e4m3, 128, 7168, 16384)),
                                 with_scales(linear_layer(DType::e4m3, 1024, 1024, 1024)),
                                 scaled_groups(Cut::m, Scale::vector, Scale::vector, 4096)}) {
    EXPECT_EQ(planner::reason_to_decline(problem, kH100, {}), nullptr) << describe(problem);
    EXPECT_EQ(planner::reason_to_decline_fast_sums(problem), nullptr) << describe(problem);
  }
}

}  // namespace
}  // namespace mygemm::test
