// Folding the batch, scratch memory and panels, and the order of summation.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include <cstdint>
#include <string>

#include "devices.h"
#include "layout/lines.h"
#include "planner/families.h"
#include "planner/planner.h"
#include "planner/steps.h"
#include "planner/sum_order.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using planner::choose;
using planner::explain;
using planner::fold_batch;
using planner::order_of;

Problem sharing_b(std::int64_t batch, std::int64_t m) {
  Problem problem = product(DType::f16, m, 64, 32, batch);
  problem.b.strides.batch = 0;
  return problem;
}

TEST(FoldBatch, StacksEntriesThatShareB) {
  const Problem folded = fold_batch(sharing_b(10, 7));
  EXPECT_EQ(folded.batch, 1);
  EXPECT_EQ(folded.m, 70);
  EXPECT_EQ(choose(sharing_b(10, 7), kH100, {}).microseconds,
            choose(product(DType::f16, 70, 64, 32), kH100, {}).microseconds);
}

TEST(FoldBatch, LeavesAloneWhatIsNotOneMatrix) {
  Problem gap_in_a = sharing_b(10, 7);
  gap_in_a.a.strides.batch += 8;
  Problem c_for_all_entries = sharing_b(10, 7);
  c_for_all_entries.has_c = true;
  c_for_all_entries.c.strides.batch = 0;
  for (const Problem& problem : {product(DType::f16, 7, 64, 32, 10), gap_in_a, c_for_all_entries,
                                 sharing_b(1 << 16, 1 << 15)}) {
    EXPECT_EQ(fold_batch(problem).batch, problem.batch) << describe(problem);
  }
}

TEST(FoldBatch, MovesNoElement) {
  RandomProblems problems(3);
  int folds = 0;
  for (int i = 0; i < 3000; ++i) {
    const Problem problem = problems.next();
    const Problem folded = fold_batch(problem);
    if (folded.batch == problem.batch) continue;
    ++folds;
    for (const auto matrix : {&Problem::a, &Problem::c, &Problem::d}) {
      if (matrix == &Problem::c && !problem.has_c) continue;
      EXPECT_EQ((folded.*matrix).strides.offset(0, folded.m - 1, 1),
                (problem.*matrix).strides.offset(problem.batch - 1, problem.m - 1, 1))
          << describe(problem);
    }
  }
  EXPECT_GT(folds, 20);
}

TEST(Scratch, NoPlanExceedsTheLimitAndOneNeedsNone) {
  RandomProblems problems(4);
  for (int i = 0; i < 300 && !HasFailure(); ++i) {
    const Problem problem = problems.next();
    SCOPED_TRACE(describe(problem));
    Options options;
    options.scratch_limit = i % 3 == 0 ? 0 : problems.size(26);
    for (const auto& [name, plan] : explain(problem, kH100, options).candidates) {
      const Problem whole = plan.transpose ? fold_batch(problem).transposed() : fold_batch(problem);
      const planner::ScratchParts parts =
          planner::scratch_parts(planner::first_panel(whole, plan), plan);
      EXPECT_EQ(parts.total(), plan.scratch_bytes) << name;
      EXPECT_LE(plan.scratch_bytes, options.scratch_limit) << name;
      // A panel that is not the whole must leave the next one aligned.
      EXPECT_TRUE(plan.panel_m == whole.m || plan.panel_m % kVectorBytes == 0) << name;
      EXPECT_TRUE(plan.panel_n == whole.n || plan.panel_n % kVectorBytes == 0) << name;
      EXPECT_TRUE(plan.panel_batch >= 1 && plan.panel_batch <= whole.batch) << name;
    }
  }
}

/// Each size that a panel has along an axis.
std::set<std::int64_t> panel_sizes(std::int64_t whole, std::int64_t step) {
  std::set<std::int64_t> sizes;
  for (std::int64_t at = 0; at < whole; at += step) sizes.insert(smaller(step, whole - at));
  return sizes;
}

/// Returns how many plans have panels of several sizes.
int expect_every_panel_accepted(const Problem& problem, const Options& options) {
  int uneven = 0;
  for (const auto& [name, plan] : explain(problem, kH100, options).candidates) {
    const Problem whole = plan.transpose ? fold_batch(problem).transposed() : fold_batch(problem);
    Problem panel = planner::first_panel(whole, plan);
    uneven += whole.m % plan.panel_m != 0 && whole.n % plan.panel_n != 0 ? 1 : 0;
    for (const std::int64_t m : panel_sizes(whole.m, plan.panel_m)) {
      for (const std::int64_t n : panel_sizes(whole.n, plan.panel_n)) {
        for (const std::int64_t k : panel_sizes(whole.k, plan.panel_k)) {
          panel.m = m, panel.n = n, panel.k = k;
          const Problem seen = planner::kernel_problem(panel, plan);
          EXPECT_STREQ(planner::rules_of(plan.family).refusal(seen, plan.schedule, kH100), nullptr)
              << name << " on " << describe(panel) << " of " << describe(problem);
        }
      }
    }
  }
  return uneven;
}

TEST(Scratch, TheKernelAcceptsEveryPanel) {
  int uneven = 0;
  for (const DType dtype : {DType::e4m3, DType::i8, DType::bf16, DType::f32, DType::i32}) {
    // A last panel of one row or one column, which is row-major and column-major at once.
    Problem problem = product(dtype, 513, 513, 1'200'001);
    problem.b = row_major(dtype, problem.n, problem.k).transposed();
    problem.has_c = true;
    problem.c.strides = {0, 0, 1};
    if (size_of(dtype) == 1) {
      problem.c.dtype = problem.d.dtype = DType::bf16;
      problem.epilogue = EpilogueKind::scaled;
      problem.scale_a = problem.scale_b = Scale::vector;
    }
    uneven += expect_every_panel_accepted(problem, {});
  }
  EXPECT_GT(uneven, 0);
}

/// Every copy of an operand is a few times its size; slices of K are bounded by the GPU's size.
TEST(Scratch, GrowsNoFasterThanTheJob) {
  constexpr double kSlicesOfAFullGpu = 64 << 20;
  RandomProblems problems(7);
  for (int i = 0; i < 300 && !HasFailure(); ++i) {
    const Problem usual = problems.next();
    for (int axis = 0; axis < 4; ++axis) {
      std::int64_t sizes[] = {usual.m, usual.n, usual.k, usual.batch};
      sizes[axis] *= 10;
      const auto [m, n, k, batch] = sizes;
      const Problem problem = product(usual.dtype(), m, n, k, batch);
      const auto job =
          static_cast<double>(batch * (m * k + k * n + m * n) * size_of(usual.dtype()));
      const auto scratch = static_cast<double>(choose(problem, kH100, {}).scratch_bytes);
      EXPECT_LE(scratch, std::min<double>(kMaxScratchBytes, 8 * job + kSlicesOfAFullGpu))
          << describe(problem);
    }
  }
}

TEST(Scratch, AnOperandTooLargeToPackAtOnceIsPackedInPanels) {
  const Problem problem = product(DType::f16, 1 << 20, 256, 4095);
  const Plan plan = choose(problem, kA100, forcing("mma_64x64+pack_a"));
  EXPECT_LT(plan.panel_m, problem.m);
  EXPECT_EQ(plan.panel_n, problem.n) << "cutting N would only pack A more often";
  EXPECT_GE(plan.scratch_bytes, plan.panel_m * problem.k * 2);
  EXPECT_LE(plan.scratch_bytes, kMaxScratchBytes);
  const Problem seen = planner::kernel_problem(planner::first_panel(problem, plan), plan);
  EXPECT_TRUE(layout::lines_of_a(seen).vectorizable());
}

TEST(Scratch, AForcedStepWithoutItIsRefused) {
  Options options = forcing("mma_64x64+split2");
  options.scratch_limit = 0;
  EXPECT_NE(refusal(product(DType::f16, 64, 64, 4096), kA100, options).find("scratch memory"),
            std::string::npos);
}

TEST(Scratch, AShortageChangesNoSumsOrder) {
  RandomProblems problems(8);
  int changed = 0;
  for (int i = 0; i < 600 && !HasFailure(); ++i) {
    const Problem problem = problems.next();
    if (is_integer(problem.dtype())) continue;
    const Plan usual = choose(problem, kH100, {});
    Options options;
    options.scratch_at_hand = usual.scratch_bytes / 4;
    const Plan plan = choose(problem, kH100, options);
    EXPECT_TRUE(order_of(plan, problem, kH100) == order_of(usual, problem, kH100))
        << describe(problem);
    EXPECT_LE(plan.scratch_bytes, usual.scratch_bytes) << describe(problem);
    changed += plan.scratch_bytes < usual.scratch_bytes ? 1 : 0;
  }
  EXPECT_GT(changed, 30);
}

TEST(Scratch, Float32KeepsItsBitsIn32MiB) {
  Options options;
  options.scratch_at_hand = 32 << 20;
  for (const Problem& problem :
       {product(DType::f32, 4096, 4096, 4096), product(DType::f32, 16384, 16384, 16384),
        product(DType::f32, 512, 512, 1'000'000), product(DType::f32, 256, 1'000'000, 384)}) {
    EXPECT_LE(choose(problem, kH100, options).scratch_bytes, options.scratch_at_hand)
        << describe(problem);
  }
}

TEST(Layout, AColumnMajorResultIsPlannedAsTheTransposedProduct) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f64}) {
    for (const std::int64_t k : {8, 64, 1024}) {
      Problem problem = product(dtype, 4096, 4096, k);
      problem.d = problem.d.transposed();
      const double best = choose(problem.transposed(), kH100, {}).microseconds;
      const Plan plan = choose(problem, kH100, {});
      EXPECT_LE(plan.microseconds, best) << describe(problem);
      EXPECT_TRUE(plan.transpose || plan.family == Family::wgmma) << describe(problem);
    }
  }
}

TEST(BatchInvariance, FewRowsStillFillTheGpu) {
  Options options;
  options.batch_invariant = true;
  for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
    for (const Problem& sizes : {product(dtype, 1, 3584, 18944), product(dtype, 16, 256, 7168),
                                 product(dtype, 1, 1, 1 << 22), product(dtype, 4096, 1, 4096)}) {
      Problem problem = sizes;
      problem.b = row_major(dtype, problem.n, problem.k).transposed();
      EXPECT_LT(choose(problem, kH100, options).microseconds,
                2 * choose(problem, kH100, {}).microseconds)
          << describe(problem);
    }
  }
}

TEST(BatchInvariance, EveryPlanSumsInAnOrderSetByDTypeNAndK) {
  RandomProblems problems(5);
  Options options;
  options.batch_invariant = true;
  for (const Gpu& gpu : kGpus) {
    for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64, DType::c64}) {
      for (int i = 0; i < 8 && !HasFailure(); ++i) {
        const std::int64_t n = problems.size(13);
        const std::int64_t k = i == 0 ? 8192 : problems.size(14);
        options.precision = i % 2 == 0 ? Precision::fp32 : Precision::tf32;
        const Plan one_row = choose(product(dtype, 1, n, k), gpu.device, options);
        const planner::SumOrder order = order_of(one_row, product(dtype, 1, n, k), gpu.device);

        for (int other = 0; other < 6; ++other) {
          const Problem problem = problems.next(dtype, n, k);
          const Device device = other == 0 ? carved_to(gpu.device, 9) : gpu.device;
          SCOPED_TRACE(std::string(gpu.name) + ": " + describe(problem));
          for (const auto& [name, plan] : explain(problem, device, options).candidates) {
            EXPECT_TRUE(order_of(plan, problem, device) == order) << name;
          }
        }
      }
    }
  }
}

TEST(BatchInvariance, OperandsThatNeedCopiesHaveAPlanAtAnyDepth) {
  Options options;
  options.batch_invariant = true;
  options.precision = Precision::tf32;
  for (const Gpu& gpu : kGpus) {
    for (const std::int64_t k : {999'999, 1'000'000, 1'000'001, 1 << 20, 9'000'001}) {
      Problem mixed = product(DType::f32, 513, 513, k);
      mixed.a.dtype = DType::bf16;
      Problem fp8 = product(DType::e4m3, 513, 513, k);
      fp8.d.dtype = DType::bf16;
      fp8.epilogue = EpilogueKind::scaled;
      fp8.scale_a = fp8.scale_b = Scale::whole;
      for (const Problem& problem : {mixed, fp8}) {
        EXPECT_EQ(refusal(problem, gpu.device, options), "") << gpu << ": " << describe(problem);
      }
    }
  }
}

TEST(BatchInvariance, LeavesOutWmmaWhereItsInstructionIsNotMmas) {
  const Problem problem = product(DType::f16, 512, 512, 512);
  Options options = forcing("wmma");
  options.batch_invariant = true;
  EXPECT_NE(refusal(problem, h100_running(75), options), "");
  EXPECT_EQ(refusal(problem, h100_running(80), options), "");
  EXPECT_EQ(refusal(problem, kT4, options), "");
}

TEST(BatchInvariance, RefusesAKernelThatSumsOtherwiseUnlessTheSumIsExact) {
  Options options = forcing("gemv");
  options.batch_invariant = true;
  EXPECT_NE(refusal(product(DType::f16, 1, 512, 512), kH100, options).find("batch invariance"),
            std::string::npos);
  EXPECT_EQ(refusal(product(DType::i32, 1, 512, 512), kH100, options), "");
}

}  // namespace
}  // namespace mygemm::test
