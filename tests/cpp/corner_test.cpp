// The two launches of a plan with the corner step must share out D exactly.
#include "kernels/wgmma/corner.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <random>

#include "devices.h"
#include "problems.h"

namespace mygemm::test {
namespace {

/// The outputs that the first launch stores. None may lie in the corner.
std::int64_t outputs_before(const wgmma::Corner& corner, const Problem& problem,
                            const wgmma::Division& division) {
  const layout::TileOrder order = division.order();
  std::int64_t outputs = 0;
  for (int job = 0; job < division.jobs; ++job) {
    const std::int64_t row = std::int64_t{order[job].row} * division.job_height;
    const std::int64_t col = std::int64_t{order[job].col} * division.job_width;
    EXPECT_TRUE(row + division.job_height <= corner.row || col + division.job_width <= corner.col ||
                col >= corner.col + corner.problem.n);
    outputs += smaller<std::int64_t>(problem.m - row, division.job_height) *
               smaller<std::int64_t>(problem.n - col, division.job_width);
  }
  return outputs;
}

TEST(Corner, IsWhatTheOtherTilesLeaveAndSavesThemARound) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  int on_the_left = 0;
  int on_the_right = 0;
  for (int i = 0; i < 2000 && !HasFailure(); ++i) {
    const std::int64_t m = 1 + below(9000);
    const Problem problem = product(DType::bf16, m, 8 + std::int64_t{8} * below(1000), 512);
    Schedule schedule;
    schedule.variant = below(wgmma::kVariantCount);
    schedule.multicast = static_cast<Multicast>(below(3));
    const std::int64_t rounds = wgmma::divide(problem, schedule, kH100).rounds;
    schedule.corner = true;
    const auto corner = wgmma::corner_of(problem, schedule, kH100);
    if (!corner) continue;
    SCOPED_TRACE(describe(problem));
    ++(corner->col == 0 ? on_the_left : on_the_right);

    const wgmma::Division division = wgmma::divide(problem, schedule, kH100);
    EXPECT_EQ(division.rounds, rounds - 1);
    EXPECT_EQ(wgmma::divide(corner->problem, corner->schedule, kH100).rounds, 1);
    EXPECT_EQ(corner->row + corner->problem.m, problem.m);
    EXPECT_LE(corner->col + corner->problem.n, problem.n);
    EXPECT_EQ((corner->row | corner->col) % 16, 0);
    EXPECT_EQ(outputs_before(*corner, problem, division) + corner->problem.m * corner->problem.n,
              problem.m * problem.n);
  }
  EXPECT_GT(on_the_left, 50);
  EXPECT_GT(on_the_right, 50);
}

TEST(Corner, IsRefusedWhereThereIsNone) {
  const auto reason = [](const Problem& problem, const char* plan) {
    return refusal(problem, kH100, forcing(plan));
  };
  const Problem large = product(DType::bf16, 8192, 6144, 4096);
  EXPECT_EQ(reason(large, "wgmma_128x256+corner"), "");
  EXPECT_NE(reason(large, "wgmma_128x256+corner+split2"), "");
  EXPECT_NE(reason(large, "mma_128x256+corner"), "");
  EXPECT_NE(reason(product(DType::bf16, 8192, 6144, 4096, 2), "wgmma_128x256+corner"), "");
  EXPECT_NE(reason(product(DType::bf16, 2048, 2048, 4096), "wgmma_128x256+corner"), "");
}

}  // namespace
}  // namespace mygemm::test
