// GPUs that their capability alone would misjudge.
#include "planner/gpus.h"

#include <gtest/gtest.h>

#include <cmath>
#include <string_view>

#include "devices.h"
#include "planner/rates.h"
#include "planner/routing.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using planner::choose;
using planner::identify;

constexpr Problem kSquare = product(DType::f16, 4096, 4096, 4096);

TEST(Gpus, OnlyTheH100sChipIsRouted) {
  Device reported = kH100;
  reported.measured = false;
  const auto is_routed = [&](std::string_view name) {
    return planner::reason_to_decline(kSquare, identify(reported, name), {}) == nullptr;
  };
  for (const char* name : {"NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA H200 NVL",
                           "NVIDIA GH200 480GB", "NVIDIA H800"}) {
    EXPECT_TRUE(is_routed(name)) << name;
  }
  for (const char* name : {"NVIDIA H20", "NVIDIA H20-3e", "NVIDIA Graphics Device", ""}) {
    EXPECT_FALSE(is_routed(name)) << name;
  }
}

TEST(Gpus, AnH20MultipliesFloat32OnCudaCores) {
  const Problem problem = product(DType::f32, 4096, 4096, 4096);
  EXPECT_EQ(choose(problem, identify(kH100, "NVIDIA H20"), {}).family, Family::tiled);
  EXPECT_NE(choose(problem, identify(kH100, "NVIDIA H200"), {}).family, Family::tiled);
}

TEST(Gpus, ATuringChipWithoutTensorCoresUsesItsCudaCores) {
  for (const char* name : {"NVIDIA GeForce GTX 1660 SUPER", "Quadro T2000", "NVIDIA T400 4GB"}) {
    EXPECT_EQ(choose(kSquare, identify(kT4, name), {}).family, Family::tiled) << name;
  }
  for (const char* name : {"Tesla T4", "NVIDIA GeForce RTX 2080 Ti", "NVIDIA TITAN RTX"}) {
    EXPECT_NE(choose(kSquare, identify(kT4, name), {}).family, Family::tiled) << name;
  }
}

TEST(Gpus, AB300HasTheTensorCoresOfAB200ButNotItsFloat64) {
  const Device b200 = model(100, 148, 2048, 228, 1.97, 8000);
  const Device b300 = model(103, 148, 2048, 228, 1.97, 8000);
  EXPECT_EQ(planner::split_fp32_rate(b300), planner::split_fp32_rate(b200));
  EXPECT_EQ(choose(product(DType::f64, 4096, 4096, 4096), b300, {}).family, Family::tiled);
}

TEST(Gpus, OneThatReportsNoSpeedsIsStillPlannedFor) {
  const Plan plan = choose(kSquare, identify(model(87, 16, 1536, 164, 0, 0), "Orin"), {});
  EXPECT_TRUE(std::isfinite(plan.microseconds));
  EXPECT_EQ(plan.family, Family::mma);
}

}  // namespace
}  // namespace mygemm::test
