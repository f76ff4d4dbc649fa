// Forcing a kernel by its name, and the reasons given when that fails.
#include <gtest/gtest.h>

#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "devices.h"
#include "planner/names.h"
#include "planner/planner.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using planner::explain;

TEST(Names, EachCandidatesNameForcesJustThatPlan) {
  RandomProblems problems(2);
  for (int i = 0; i < 100 && !HasFailure(); ++i) {
    const Problem problem = problems.next();
    SCOPED_TRACE(describe(problem));
    std::set<std::string> names;
    for (const auto& [name, plan] : explain(problem, kH100, {}).candidates) {
      EXPECT_TRUE(names.insert(name).second) << name << " is listed twice";
      const auto forced = explain(problem, kH100, forcing(name)).candidates;
      ASSERT_EQ(forced.size(), 1U) << name;
      EXPECT_EQ(forced[0].name, name);
      EXPECT_EQ(forced[0].plan.scratch_bytes, plan.scratch_bytes) << name;
    }
  }
}

TEST(Names, AFamilyOrVariantConfinesTheChoiceToItself) {
  const std::vector<std::string> names = planner::kernel_names();
  EXPECT_EQ(std::set<std::string>(names.begin(), names.end()).size(), names.size());
  const Problem problem = product(DType::f16, 4, 32, 15);
  std::set<std::string> families;
  for (const std::string& name : names) {
    EXPECT_NO_THROW(planner::check_kernel_name(name));
    if (!refusal(problem, kH100, forcing(name)).empty()) continue;
    const planner::Explanation explanation = explain(problem, kH100, forcing(name));
    families.insert(explanation.family);
    for (const planner::Candidate& candidate : explanation.candidates) {
      const std::string variant = candidate.name.substr(0, candidate.name.find('+'));
      EXPECT_TRUE(name == variant || name == variant.substr(0, variant.find('_')))
          << name << " gave " << candidate.name;
    }
  }
  EXPECT_EQ(families, (std::set<std::string>{"naive", "tiled", "tiny", "gemv", "outer", "wmma",
                                             "mma", "wgmma"}));
}

TEST(Names, MalformedOnesAreRejected) {
  for (const char* name : {"", "cublas", "MMA", "mma_", "+plain", "mma+plain", "mma_64x64+",
                           "mma_64x64+fast", "mma_64x64+split", "mma_64x64+split1",
                           "mma_64x64+split-2", "mma_64x64+split2x", "mma_64x64+split9999999999"}) {
    EXPECT_THROW(planner::check_kernel_name(name), std::invalid_argument) << name;
  }
  EXPECT_NO_THROW(planner::check_kernel_name("mma_64x64+split2"));
}

TEST(Refusals, NameTheKernelAndTheCause) {
  const auto square = [](DType dtype) { return product(dtype, 256, 256, 256); };
  const struct {
    const char* kernel;
    Problem problem;
    Device device;
    const char* cause;
  } cases[] = {
      {"cublas", square(DType::f16), kH100, "expected one of naive, tiled"},
      {"wgmma", square(DType::f16), kA100, "capability 9.0"},
      {"wgmma", square(DType::f16), h100_running(80), "without sm_90a"},
      {"wgmma", product(DType::f16, 256, 256, 0), kH100, "K = 0"},
      {"mma", square(DType::bf16), kT4, "8.0"},
      {"mma", square(DType::f64), h100_running(75), "a build of capability 8.0"},
      {"mma_64x64", square(DType::f32), kH100, "precision \"tf32\""},
      {"mma_32x64", square(DType::c64), kH100, "takes float16"},
      {"mma_128x256", square(DType::f16), kT4, "shared memory"},
      {"mma_64x64+split5", square(DType::f16), kH100, "K is too short"},
      {"mma_64x64+cluster2", square(DType::f16), kH100, "steps"},
      {"wmma", square(DType::f64), kH100, "float16 and bfloat16"},
      {"gemv", square(DType::f16), kH100, "at most 4"},
      {"tiny", square(DType::f16), kH100, "at most 1024 elements"},
      {"outer", square(DType::f16), kH100, "at most 16"},
  };
  for (const auto& [kernel, problem, device, cause] : cases) {
    const std::string message = refusal(problem, device, forcing(kernel));
    EXPECT_NE(message.find('"' + std::string(kernel) + '"'), std::string::npos) << message;
    EXPECT_NE(message.find(cause), std::string::npos) << kernel << ": " << message;
  }
}

TEST(Refusals, AreListedBesideThePlansThatRemain) {
  std::set<std::string> refused;
  for (const auto& [kernel, reason] :
       explain(product(DType::bf16, 256, 256, 256), kT4, {}).refusals) {
    EXPECT_FALSE(reason.empty());
    refused.insert(kernel.substr(0, kernel.find('_')));
  }
  for (const char* family : {"tiny", "gemv", "wmma", "mma", "wgmma"}) {
    EXPECT_EQ(refused.count(family), 1U) << family;
  }
}

}  // namespace
}  // namespace mygemm::test
