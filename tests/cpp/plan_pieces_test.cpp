// How the planner treats float32 and complex64 in pieces.
#include <gtest/gtest.h>

#include <string>

#include "devices.h"
#include "kernels/pieces/spec.h"
#include "planner/names.h"
#include "planner/planner.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using planner::choose;

TEST(Pieces, EveryVariantFitsAnH100) {
  for (const pieces::Variant& variant : pieces::kVariants) {
    EXPECT_LE(variant.shared_bytes(), kH100.shared_bytes_per_block) << variant.name;
  }
}

TEST(Pieces, LargeProductsUseThemAndNarrowOnesDoNot) {
  EXPECT_EQ(choose(product(DType::f32, 2048, 2048, 2048), kH100, {}).family, Family::pieces);
  EXPECT_NE(choose(product(DType::f32, 8, 4096, 4096), kH100, {}).family, Family::pieces);
  EXPECT_NE(choose(product(DType::f32, 128, 128, 128), kH100, {}).family, Family::pieces);
}

TEST(Pieces, AnswerToTheNameWgmma) {
  const planner::Explanation explanation =
      planner::explain(product(DType::c64, 64, 64, 64), kH100, forcing("wgmma"));
  EXPECT_EQ(explanation.family, "wgmma");
  EXPECT_EQ(explanation.candidates.front().plan.family, Family::pieces);
  EXPECT_NE(refusal(product(DType::f32, 64, 64, 64), kA100, forcing("wgmma")).find("9.0"),
            std::string::npos);
}

TEST(Pieces, GiveWayWithoutScratchOrInBatchInvariantMode) {
  const Problem problem = product(DType::f32, 4096, 4096, 4096);
  Options no_scratch;
  no_scratch.scratch_limit = 0;
  Options invariant;
  invariant.batch_invariant = true;
  EXPECT_EQ(choose(problem, kH100, no_scratch).family, Family::tiled);
  EXPECT_EQ(choose(problem, kH100, invariant).family, Family::tiled);
}

TEST(Pieces, ALongKIsCutIntoPanelsThatMeetInTheReduceKernel) {
  const Problem problem = product(DType::f32, 2048, 2048, 1000000);
  const Plan plan = choose(problem, kH100, {});
  EXPECT_EQ(plan.family, Family::pieces);
  EXPECT_LT(plan.panel_k, problem.k);
  EXPECT_EQ(plan.panel_m, problem.m) << "cutting M would only split B more often";
  for (const auto& [name, other] : planner::explain(problem, kH100, {}).candidates) {
    EXPECT_TRUE(other.panel_k == problem.k || other.schedule.reduces_in_scratch()) << name;
  }
}

TEST(Pieces, Tf32ReadsInPlaceOnlyWhatIsAlignedInEveryPanel) {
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

TEST(Conversion, AMixedProductHasAPlanOnEveryGpuWithOrWithoutScratch) {
  for (const Gpu& gpu : kGpus) {
    for (const bool narrow_a : {true, false}) {
      Problem problem = product(DType::f32, 4096, 4096, 4096);
      (narrow_a ? problem.a : problem.b).dtype = DType::bf16;
      Options options;
      EXPECT_EQ(choose(problem, gpu.device, options).family,
                gpu.device.has_wgmma ? Family::pieces : Family::tiled);
      options.scratch_limit = 0;
      EXPECT_EQ(choose(problem, gpu.device, options).family, Family::naive);
    }
  }
}

TEST(Conversion, Complex128RunsAsFloat64AndItsCIsAddedAfterwards) {
  Problem problem = product(DType::c128, 512, 256, 128);
  const Options options = forcing("mma_32x64+plain");
  constexpr std::int64_t kBlocksOfB = std::int64_t{4} * 128 * 256 * 8;
  EXPECT_EQ(choose(problem, kH100, options).scratch_bytes, kBlocksOfB);
  problem.has_c = true;
  EXPECT_EQ(choose(problem, kH100, options).scratch_bytes,
            kBlocksOfB + std::int64_t{512} * 256 * 16);
}

}  // namespace
}  // namespace mygemm::test
