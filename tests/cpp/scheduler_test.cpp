// The Hopper kernel's jobs must share out D, and K, exactly.
#include "kernels/hopper/scheduler.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <random>
#include <tuple>

#include "devices.h"
#include "kernels/hopper/spec.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using hopper::kVariants;

/// By entry, row and column, the steps that blocks spend on each tile that starts inside D.
using Steps = std::map<std::tuple<int, int, int>, int>;

template <class Scheduler>
Steps steps_by_tile(const Problem& problem, const Schedule& schedule) {
  const hopper::Variant& variant = kVariants[schedule.variant];
  const hopper::Division division = hopper::divide(problem, schedule, kH100);
  const hopper::JobList jobs(problem, schedule, division);
  const Scheduler scheduler(problem.m, division.job_height, division.job_width);
  Steps steps;
  for (int i = 0; i < jobs.count * jobs.cluster_size; ++i) {
    const hopper::Job job =
        jobs.job(scheduler, i / jobs.cluster_size, i % jobs.cluster_size, variant.tile_m,
                 variant.output_cols(), variant.unit_k() / variant.step_k());
    EXPECT_GT(job.steps, 0);
    if (job.row >= problem.m || job.col >= problem.n) continue;
    int& done = steps[{job.entry, job.row, job.col}];
    EXPECT_EQ(job.first_step, done) << "slices follow one another";
    done += job.steps;
  }
  return steps;
}

TEST(Scheduler, EveryVariantFitsAnH100) {
  for (const hopper::Variant& variant : kVariants) {
    EXPECT_LE(variant.blocks_per_sm * (variant.shared_bytes() + 1024), kH100.shared_bytes_per_sm)
        << variant.name;
  }
}

TEST(Scheduler, EachTileThatIsNeededGetsAllOfKOnce) {
  std::mt19937 random(2);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  int triangles = 0;
  for (int i = 0; i < 2500 && !HasFailure(); ++i) {
    Schedule schedule{below(hopper::kVariantCount), 1 + below(3), static_cast<Reduction>(below(2)),
                      static_cast<Multicast>(below(3))};
    const hopper::Variant& variant = kVariants[schedule.variant];
    const bool is_triangle = variant.form == hopper::Form::triangle;
    const int m = 1 + below(is_triangle ? 7000 : 900);
    const Problem problem =
        product(DType::bf16, m, is_triangle ? m : 1 + below(900), 300 + below(900), 1 + below(2));
    SCOPED_TRACE(std::string(variant.name) + ": " + describe(problem));
    Steps steps = is_triangle ? steps_by_tile<hopper::Triangle>(problem, schedule)
                              : steps_by_tile<hopper::Dense>(problem, schedule);
    triangles += is_triangle ? 1 : 0;
    for (int row = 0; row < problem.m; row += variant.tile_m) {
      const std::int64_t end =
          is_triangle ? smaller<std::int64_t>(row + variant.tile_m, m) : problem.n;
      for (int col = 0; col < end; col += variant.output_cols()) {
        const int done = steps[{static_cast<int>(problem.batch) - 1, row, col}];
        ASSERT_EQ(done * variant.step_k(), round_up(problem.k, variant.unit_k()));
      }
    }
  }
  EXPECT_GT(triangles, 100);
}

TEST(Scheduler, ATriangleOfSquareJobsWastesNone) {
  for (int rows = 1; rows < 40; ++rows) {
    const hopper::Triangle triangle(128 * rows - 5, 128, 128);
    EXPECT_EQ(triangle.rows() * triangle.cols(), rows * (rows + 1) / 2);
  }
}

/// The outputs that the first launch stores. None may lie in the tail.
std::int64_t outputs_before(const Tail& tail, const Problem& problem,
                            const hopper::Division& division) {
  const layout::TileOrder order = division.order();
  std::int64_t outputs = 0;
  for (int job = 0; job < division.jobs; ++job) {
    const int row = order[job].row * division.job_height;
    const int col = order[job].col * division.job_width;
    EXPECT_TRUE(row + division.job_height <= tail.row || col + division.job_width <= tail.col ||
                col >= tail.col + tail.n);
    outputs += smaller<std::int64_t>(problem.m - row, division.job_height) *
               smaller<std::int64_t>(problem.n - col, division.job_width);
  }
  return outputs;
}

TEST(Tail, IsWhatTheOtherTilesLeaveAndSavesThemAWave) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  constexpr DType kDTypes[] = {DType::bf16, DType::f32, DType::i8, DType::e4m3};
  std::map<DType, int> by_dtype;
  int on_the_left = 0;
  for (int i = 0; i < 12000 && !HasFailure(); ++i) {
    const std::int64_t m = 1 + below(9000);
    Problem problem = product(kDTypes[i % 4], m, 8 + std::int64_t{8} * below(1000), 512);
    problem.b = row_major(problem.dtype(), problem.n, problem.k).transposed();
    if (is_8_bit_float(problem.dtype())) problem.d.dtype = DType::bf16;
    Schedule schedule{below(hopper::kVariantCount), 1, Reduction::scratch,
                      static_cast<Multicast>(below(3))};
    const std::int64_t waves = hopper::divide(problem, schedule, kH100).waves;
    const Tail tail = hopper::tail_of(problem, schedule, kH100);
    if (tail.jobs == 0) continue;
    SCOPED_TRACE(describe(problem));
    ++by_dtype[problem.dtype()];
    on_the_left += tail.col == 0 ? 1 : 0;

    schedule.tail = tail;
    const hopper::Division division = hopper::divide(problem, schedule, kH100);
    EXPECT_EQ(division.waves, waves - 1);
    EXPECT_EQ(
        hopper::divide(hopper::problem_of(tail, problem), hopper::schedule_of(tail), kH100).waves,
        1);
    EXPECT_EQ(kVariants[tail.variant].math, kVariants[schedule.variant].math);
    EXPECT_EQ(tail.row + tail.m, problem.m);
    EXPECT_LE(tail.col + tail.n, problem.n);
    EXPECT_EQ((tail.row | tail.col) % 16, 0);
    EXPECT_EQ(outputs_before(tail, problem, division) + std::int64_t{tail.m} * tail.n,
              problem.m * problem.n);
  }
  EXPECT_GT(on_the_left, 50);
  for (const DType dtype : kDTypes) EXPECT_GT(by_dtype[dtype], 10) << name_of(dtype);
}

TEST(Tail, IsRefusedWhereThereIsNone) {
  const auto reason = [](const Problem& problem, const char* plan) {
    return refusal(problem, kH100, forcing(plan));
  };
  const Problem large = product(DType::bf16, 8192, 6144, 4096);
  EXPECT_EQ(reason(large, "wgmma_128x256+tail"), "");
  EXPECT_EQ(reason(large, "wgmma_128x256+corner"), "");
  EXPECT_NE(reason(large, "wgmma_128x256+tail+split2"), "");
  EXPECT_NE(reason(large, "mma_128x256+tail"), "");
  EXPECT_NE(reason(product(DType::bf16, 8192, 6144, 4096, 2), "wgmma_128x256+tail"), "");
  EXPECT_NE(reason(product(DType::bf16, 2048, 2048, 4096), "wgmma_128x256+tail"), "");
}

}  // namespace
}  // namespace mygemm::test
