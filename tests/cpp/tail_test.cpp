// The two launches of a plan with the tail step must share out D exactly.
#include "kernels/hopper/tail.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <random>

#include "devices.h"
#include "problems.h"

namespace mygemm::test {
namespace {

/// The outputs that the first launch stores. None may lie in the tail.
std::int64_t outputs_before(const hopper::Tail& tail, const Problem& problem,
                            const hopper::Division& division) {
  const layout::TileOrder order = division.order();
  std::int64_t outputs = 0;
  for (int job = 0; job < division.jobs; ++job) {
    const std::int64_t row = std::int64_t{order[job].row} * division.job_height;
    const std::int64_t col = std::int64_t{order[job].col} * division.job_width;
    EXPECT_TRUE(row + division.job_height <= tail.row || col + division.job_width <= tail.col ||
                col >= tail.col + tail.problem.n);
    outputs += smaller<std::int64_t>(problem.m - row, division.job_height) *
               smaller<std::int64_t>(problem.n - col, division.job_width);
  }
  return outputs;
}

TEST(Tail, IsWhatTheOtherTilesLeaveAndSavesThemAWave) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  int on_the_left = 0;
  int on_the_right = 0;
  for (int i = 0; i < 2000 && !HasFailure(); ++i) {
    const std::int64_t m = 1 + below(9000);
    const Problem problem = product(DType::bf16, m, 8 + std::int64_t{8} * below(1000), 512);
    Schedule schedule;
    schedule.variant = below(hopper::kVariantCount);
    schedule.multicast = static_cast<Multicast>(below(3));
    const std::int64_t waves = hopper::divide(problem, schedule, kH100).waves;
    schedule.tail = true;
    const auto tail = hopper::tail_of(problem, schedule, kH100);
    if (!tail) continue;
    SCOPED_TRACE(describe(problem));
    ++(tail->col == 0 ? on_the_left : on_the_right);

    const hopper::Division division = hopper::divide(problem, schedule, kH100);
    EXPECT_EQ(division.waves, waves - 1);
    EXPECT_EQ(hopper::divide(tail->problem, tail->schedule, kH100).waves, 1);
    EXPECT_EQ(tail->row + tail->problem.m, problem.m);
    EXPECT_LE(tail->col + tail->problem.n, problem.n);
    EXPECT_EQ((tail->row | tail->col) % 16, 0);
    EXPECT_EQ(outputs_before(*tail, problem, division) + tail->problem.m * tail->problem.n,
              problem.m * problem.n);
  }
  EXPECT_GT(on_the_left, 50);
  EXPECT_GT(on_the_right, 50);
}

TEST(Tail, IsRefusedWhereThereIsNone) {
  const auto reason = [](const Problem& problem, const char* plan) {
    return refusal(problem, kH100, forcing(plan));
  };
  const Problem large = product(DType::bf16, 8192, 6144, 4096);
  EXPECT_EQ(reason(large, "wgmma_128x256+tail"), "");
  EXPECT_NE(reason(large, "wgmma_128x256+tail+split2"), "");
  EXPECT_NE(reason(large, "mma_128x256+tail"), "");
  EXPECT_NE(reason(product(DType::bf16, 8192, 6144, 4096, 2), "wgmma_128x256+tail"), "");
  EXPECT_NE(reason(product(DType::bf16, 2048, 2048, 4096), "wgmma_128x256+tail"), "");
}

}  // namespace
}  // namespace mygemm::test
