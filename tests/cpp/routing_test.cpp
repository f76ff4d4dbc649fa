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
  EXPECT_THAT(reason(product(DType::f16, 1, 1, 4096), kH100), HasSubstr("dot products"));
  EXPECT_THAT(reason(product(DType::c64, 512, 512, 512), kH100, forcing("tiled")),
              HasSubstr("wgmma only"));
  EXPECT_THAT(reason(product(DType::f32, 40, 4, 4, 100'000), kH100, forcing("tiny")),
              HasSubstr("tiny matrices"));
}

TEST(Routing, LeavesWhatLostBehindAnotherKernel) {
  EXPECT_THAT(reason(product(DType::bf16, 256, 256, 256), kH100), HasSubstr("sooner"));
  EXPECT_THAT(reason(product(DType::f32, 100, 57, 20), kH100), HasSubstr("sooner"));
  EXPECT_THAT(reason(product(DType::bf16, 1536, 1536, 1536), kH100), HasSubstr("aligned"));
  EXPECT_THAT(reason(product(DType::bf16, 8192, 14336, 4096), kH100), HasSubstr("aligned"));
  EXPECT_THAT(reason(product(DType::bf16, 2229, 3908, 20), kH100), HasSubstr("thin"));
  EXPECT_THAT(reason(product(DType::f32, 170, 6480, 88), kH100, forcing("wgmma")),
              HasSubstr("splitting"));
  EXPECT_THAT(reason(product(DType::f32, 576, 2184, 40), kH100, forcing("tiled")),
              HasSubstr("tiled"));
}

/// Operands in the orders that a benchmark's layout names.
Problem laid_out(DType dtype, const std::string& layout, std::int64_t batch, std::int64_t m,
                 std::int64_t n, std::int64_t k) {
  Problem problem = product(dtype, m, n, k, batch);
  if (layout[0] == 't') problem.a = row_major(dtype, k, m).transposed();
  if (layout[1] == 't') problem.b = row_major(dtype, n, k).transposed();
  return problem;
}

TEST(Routing, LeavesEachKindOfThinProductThatLost) {
  const Problem losers[] = {
      laid_out(DType::bf16, "nn", 1, 10, 29, 19),
      laid_out(DType::bf16, "tt", 248, 337, 40, 5260),
      laid_out(DType::bf16, "nn", 1, 9369, 24, 5320),
      laid_out(DType::bf16, "tn", 273, 64, 64, 10880),
      laid_out(DType::bf16, "nt", 1, 1957, 1902, 82),
      laid_out(DType::bf16, "tn", 148, 228, 62, 128),
      laid_out(DType::bf16, "tn", 1, 1, 12568, 5352),
      laid_out(DType::f16, "tn", 1, 792, 3208, 944),
      laid_out(DType::f32, "tt", 1, 9410, 40, 4159),
      laid_out(DType::f32, "nt", 1, 817, 1, 9774),
      laid_out(DType::f32, "tt", 1, 634, 324, 407),
      laid_out(DType::f32, "nn", 1, 1, 3, 6186),
      laid_out(DType::f32, "nt", 223, 10, 14976, 32),
      laid_out(DType::f32, "tn", 1, 426, 18, 5706),
      laid_out(DType::f32, "tn", 1, 519, 5440, 9),
      laid_out(DType::f32, "tt", 1, 4922, 4339, 1),
      laid_out(DType::f32, "nn", 3870, 431, 64, 24),
      laid_out(DType::bf16, "nn", 1, 56, 3776, 3456),
      laid_out(DType::f32, "nn", 1, 1, 16000, 1536),
      laid_out(DType::f32, "tn", 1377, 1, 176, 168),
      laid_out(DType::bf16, "nt", 1, 79, 1472, 2368),
      laid_out(DType::bf16, "tn", 1, 664, 6272, 576),
      laid_out(DType::bf16, "tt", 1, 7560, 2752, 960),
      laid_out(DType::bf16, "tn", 36, 130, 170, 284),
      laid_out(DType::bf16, "nn", 20000, 16, 14, 26),
      laid_out(DType::f32, "nn", 10000, 29, 24, 3),
      laid_out(DType::f32, "nt", 1, 6, 1664, 704),
  };
  for (const Problem& problem : losers) EXPECT_NE(reason(problem, kH100), "") << describe(problem);
  EXPECT_NE(reason(laid_out(DType::bf16, "tn", 1, 8, 4600, 3112), kH100, forcing("mma")), "");
  EXPECT_NE(reason(laid_out(DType::f32, "nn", 1, 1, 16000, 1536), kH100, forcing("mma")), "");
}

TEST(Routing, TakesEachKindOfThinProductThatWon) {
  const Problem winners[] = {
      laid_out(DType::bf16, "nt", 1, 16, 1024, 4096),
      laid_out(DType::bf16, "nt", 768, 197, 197, 64),
      laid_out(DType::f32, "nn", 16384, 4, 4, 4),
      laid_out(DType::f32, "nt", 1, 2, 7552, 2240),
      laid_out(DType::f32, "nt", 1, 16, 14336, 4096),
      laid_out(DType::f32, "nt", 1, 8192, 4096, 16),
  };
  for (const Problem& problem : winners) EXPECT_EQ(reason(problem, kH100), "") << describe(problem);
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

TEST(Routing, IntMmIsLeftToPyTorchOnOtherGpusIfPyTorchHasIt) {
  const auto int_mm = [](const std::string& layout, std::int64_t m, std::int64_t n) {
    Problem problem = laid_out(DType::i8, layout, 1, m, n, 4096);
    problem.d.dtype = DType::i32;
    return problem;
  };
  const Problem usual = int_mm("nt", 512, 4096);
  EXPECT_FALSE(planner::must_route(usual, {}));
  EXPECT_EQ(reason(usual, kH100), "");
  EXPECT_THAT(reason(usual, kA100), HasSubstr("not been measured"));
  for (const Problem& other :
       {int_mm("nt", 16, 4096), int_mm("nt", 512, 4), int_mm("tt", 512, 64)}) {
    EXPECT_TRUE(planner::must_route(other, {})) << describe(other);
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
