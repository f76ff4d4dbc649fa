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
  const char* text = planner::reason_to_decline(problem, device, options);
  return text == nullptr ? "" : text;
}

TEST(Routing, TakesAModelsProductsOnAnH100) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::c64}) {
    EXPECT_EQ(reason(product(dtype, 8192, 3072, 768), kH100), "") << name_of(dtype);
  }
  EXPECT_EQ(reason(product(DType::bf16, 1, 14336, 4096), kH100), "");
  EXPECT_EQ(reason(product(DType::bf16, 8192, 50257, 768), kH100), "");
  EXPECT_EQ(reason(product(DType::bf16, 8192, 14336, 4096), kH100), "");
  EXPECT_EQ(reason(product(DType::bf16, 1024, 3072, 1024), kH100), "");
  EXPECT_EQ(reason(product(DType::f16, 3071, 768, 8191), kH100), "");
  EXPECT_EQ(reason(product(DType::f32, 3, 128, 3, 40'000), kH100), "");
}

TEST(Routing, LeavesEveryOtherGpuAlone) {
  for (const Gpu& gpu : kGpus) {
    const char* text =
        planner::reason_to_decline(product(DType::f16, 4096, 4096, 4096), gpu.device, {});
    EXPECT_EQ(text == nullptr, gpu.name == "H100") << gpu;
  }
}

TEST(Routing, SaysWhyItDeclines) {
  const Problem square = product(DType::f16, 4096, 4096, 4096);
  EXPECT_THAT(reason(square, kA100), HasSubstr("not been measured"));
  EXPECT_THAT(reason(square, h100_running(80)), HasSubstr("sm_90a"));
  EXPECT_THAT(reason(product(DType::f64, 4096, 4096, 4096), kH100), HasSubstr("float64"));
  EXPECT_THAT(reason(product(DType::c128, 4096, 4096, 4096), kH100), HasSubstr("complex128"));
  EXPECT_THAT(reason(product(DType::f16, 64, 64, 0), kH100), HasSubstr("nothing"));
  EXPECT_THAT(reason(product(DType::f16, 1, 1, 4096), kH100), HasSubstr("dot products"));
  EXPECT_THAT(reason(product(DType::c64, 32, 4096, 4096), kH100), HasSubstr("thin complex64"));
  EXPECT_THAT(reason(product(DType::bf16, 3072, 768, 8192), kH100), HasSubstr("few tiles"));
  Options options;
  options.precision = Precision::tf32;
  EXPECT_THAT(reason(product(DType::f32, 4096, 4096, 32), kH100, options), HasSubstr("short a K"));
  EXPECT_EQ(reason(product(DType::f32, 4096, 4096, 768), kH100, options), "");
  options.precision = Precision::ieee;
  EXPECT_THAT(reason(product(DType::f32, 512, 512, 512), kH100, options), HasSubstr("CUDA cores"));
}

/// Operands in the orders that a benchmark's layout names.
Problem laid_out(DType dtype, const std::string& layout, std::int64_t batch, std::int64_t m,
                 std::int64_t n, std::int64_t k) {
  Problem problem = product(dtype, m, n, k, batch);
  if (layout[0] == 't') problem.a = row_major(dtype, k, m).transposed();
  if (layout[1] == 't') problem.b = row_major(dtype, n, k).transposed();
  return problem;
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
