// How the planner treats split float32 and complex64.
#include <gtest/gtest.h>

#include <string>

#include "devices.h"
#include "kernels/prepare/split_fp32/spec.h"
#include "planner/families.h"
#include "planner/names.h"
#include "planner/planner.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using planner::choose;

/// On consumer GPUs six products through mma.sync take longer than one on CUDA cores. On a B200,
/// with the A100's mma.sync and twice its CUDA cores, it is too close to insist on either.
void expect_the_faster_cores(const Problem& problem, const Gpu& gpu) {
  SCOPED_TRACE(gpu.name);
  const Device& device = gpu.device;
  const Plan plan = choose(problem, device, {});
  if (device.has_wgmma) {
    EXPECT_EQ(plan.family, Family::wgmma);
  } else if (device.capability == 100) {
    EXPECT_LT(choose(problem, device, forcing("mma")).microseconds, 1.15 * plan.microseconds);
  } else {
    const bool pays = device.code_capability == 80;
    EXPECT_EQ(plan.family, pays ? Family::mma_fp32 : Family::tiled);
  }
}

TEST(SplitFp32, LargeProductsUseItOnlyOnGpusWhereItBeatsCudaCores) {
  for (const Gpu& gpu : kGpus) {
    for (const DType dtype : {DType::f32, DType::c64}) {
      expect_the_faster_cores(product(dtype, 4096, 4096, 4096), gpu);
    }
  }
}

TEST(SplitFp32, Fp16x3RunsOnMmaOnlyOnRequest) {
  Options options;
  for (const DType dtype : {DType::f32, DType::c64}) {
    for (const Precision precision : {Precision::fp32, Precision::fp16x3}) {
      options.precision = precision;
      const Plan plan = choose(product(dtype, 4096, 4096, 4096), kA100, options);
      EXPECT_EQ(planner::scheme_of(plan), precision == Precision::fp32
                                              ? split_fp32::Scheme::bf16x6
                                              : split_fp32::Scheme::fp16x3);
      EXPECT_EQ(plan.scratch_bytes, 0);
    }
  }
}

TEST(SplitFp32, Fp16x3PaysOnEveryDataCentreGpu) {
  Options options;
  options.precision = Precision::fp16x3;
  for (const Gpu& gpu : kGpus) {
    const Device& device = gpu.device;
    const bool pays = device.code_capability >= 80 && device.max_threads_per_sm == 2048;
    const Plan plan = choose(product(DType::f32, 4096, 4096, 4096), device, options);
    EXPECT_EQ(planner::scheme_of(plan) == split_fp32::Scheme::fp16x3, pays) << gpu;
  }
}

TEST(SplitFp32, FewRowsOrColumnsAreSplitInRegisters) {
  for (const Device& device : {kA100, kH100}) {
    for (const std::int64_t few : {8, 16, 32, 64}) {
      const Plan rows = choose(product(DType::f32, few, 8192, 4096), device, {});
      const Plan columns = choose(product(DType::f32, 8192, few, 4096), device, {});
      EXPECT_EQ(rows.family, Family::mma_fp32) << few;
      EXPECT_EQ(columns.family, Family::mma_fp32) << few;
      EXPECT_FALSE(few <= 16 && (rows.transpose || !columns.transpose)) << few;
    }
  }
}

TEST(SplitFp32, LargeProductsUseItAndNarrowOnesDoNot) {
  EXPECT_EQ(choose(product(DType::f32, 2048, 2048, 2048), kH100, {}).family, Family::wgmma);
  EXPECT_NE(choose(product(DType::f32, 8, 4096, 4096), kH100, {}).family, Family::wgmma);
  EXPECT_NE(choose(product(DType::f32, 128, 128, 128), kH100, {}).family, Family::wgmma);
}

TEST(SplitFp32, AnswersToTheNameWgmma) {
  const planner::Explanation explanation =
      planner::explain(product(DType::c64, 64, 64, 64), kH100, forcing("wgmma"));
  EXPECT_EQ(explanation.family, "wgmma");
  EXPECT_EQ(explanation.candidates.front().plan.family, Family::wgmma);
  EXPECT_NE(refusal(product(DType::f32, 64, 64, 64), kA100, forcing("wgmma")).find("9.0"),
            std::string::npos);
}

TEST(SplitFp32, IsSplitInRegistersWithoutScratchOrInBatchInvariantMode) {
  const Problem problem = product(DType::f32, 4096, 4096, 4096);
  Options no_scratch;
  no_scratch.scratch_limit = 0;
  Options invariant;
  invariant.batch_invariant = true;
  EXPECT_EQ(choose(problem, kH100, no_scratch).family, Family::mma_fp32);
  EXPECT_EQ(choose(problem, kH100, invariant).family, Family::mma_fp32);
}

TEST(SplitFp32, ALargeProductIsCutAlongKRatherThanSplitTwice) {
  for (const Problem& problem :
       {product(DType::f32, 2048, 2048, 1000000), product(DType::f32, 8192, 8192, 8192)}) {
    const Plan plan = choose(problem, kH100, {});
    EXPECT_EQ(plan.family, Family::wgmma);
    EXPECT_LE(plan.scratch_bytes, kMaxFloat32ScratchBytes);
    EXPECT_LT(plan.panel_k, problem.k);
    EXPECT_EQ(plan.panel_m, problem.m);
    EXPECT_EQ(plan.panel_n, problem.n);
  }
}

TEST(SplitFp32, Tf32ReadsInPlaceOnlyWhatIsAlignedInEveryPanel) {
  Problem problem = product(DType::f32, 512, 512, 512, 2);
  problem.b = problem.b.transposed();
  problem.b.strides.batch = problem.a.strides.batch;
  Options options = forcing("wgmma_128x128_tf32+plain");
  options.precision = Precision::tf32;
  EXPECT_EQ(choose(problem, kH100, options).scratch_bytes, 0);

  // The first entry alone would be aligned, but the second is not.
  problem.a.strides.batch += 1;
  options.scratch_limit = 512 * 512 * 4;
  EXPECT_EQ(choose(problem, kH100, options).scratch_bytes, options.scratch_limit);
}

TEST(SplitFp32, Tf32CopiesAnOperandOnlyIfNeitherIsKMajor) {
  Options options;
  options.precision = Precision::tf32;
  for (const bool turn_a : {false, true}) {
    for (const bool turn_b : {false, true}) {
      Problem problem = product(DType::f32, 4096, 4096, 4096);
      if (turn_a) problem.a = problem.a.transposed();
      if (turn_b) problem.b = problem.b.transposed();
      EXPECT_EQ(choose(problem, kH100, options).scratch_bytes, turn_a && !turn_b ? 64 << 20 : 0);
    }
  }
}

TEST(SplitFp32, AnActivationKeepsAProductOnTensorCores) {
  Problem problem = product(DType::f32, 8192, 3072, 768);
  problem.activation = Activation::gelu;
  EXPECT_EQ(choose(problem, kH100, {}).family, Family::wgmma);
}

TEST(Conversion, AMixedProductHasAPlanOnEveryGpuWithOrWithoutScratch) {
  for (const Gpu& gpu : kGpus) {
    for (const bool narrow_a : {true, false}) {
      Problem problem = product(DType::f32, 4096, 4096, 4096);
      (narrow_a ? problem.a : problem.b).dtype = DType::bf16;
      expect_the_faster_cores(problem, gpu);
      Options options;
      options.scratch_limit = 0;
      EXPECT_EQ(choose(problem, gpu.device, options).family, Family::naive);
    }
  }
}

TEST(Conversion, Complex128RunsAsFloat64AndComplexFactorsComeAfterwards) {
  Problem problem = product(DType::c128, 512, 256, 128);
  const Options options = forcing("mma_32x64+plain");
  constexpr std::int64_t kBlocksOfB = std::int64_t{4} * 128 * 256 * 8;
  EXPECT_EQ(choose(problem, kH100, options).scratch_bytes, kBlocksOfB);
  problem.has_c = true;
  EXPECT_EQ(choose(problem, kH100, options).scratch_bytes, kBlocksOfB);
  problem.complex_factors = true;
  EXPECT_EQ(choose(problem, kH100, options).scratch_bytes,
            kBlocksOfB + std::int64_t{512} * 256 * 16);
}

}  // namespace
}  // namespace mygemm::test
