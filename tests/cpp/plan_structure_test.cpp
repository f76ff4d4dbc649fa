// How the planner treats symmetric and gated products.
#include <gtest/gtest.h>

#include <string>

#include "devices.h"
#include "planner/families.h"
#include "planner/names.h"
#include "planner/planner.h"
#include "planner/routing.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using planner::choose;
using planner::explain;

Problem square(DType dtype, std::int64_t side, std::int64_t k, Structure structure) {
  Problem problem = product(dtype, side, side, k);
  problem.b = problem.a.transposed();
  problem.structure = structure;
  return problem;
}

Problem gated(std::int64_t m, std::int64_t n, std::int64_t k) {
  Problem problem = product(DType::bf16, m, n, k);
  problem.b = row_major(DType::bf16, n, k).transposed();
  problem.epilogue = EpilogueKind::gated;
  problem.activation = Activation::silu;
  return problem;
}

hopper::Form form_of(const Plan& plan) {
  const hopper::Variant* variant = planner::hopper_variant(plan);
  return variant == nullptr ? hopper::Form::dense : variant->form;
}

TEST(Symmetric, ALargeMatrixTimesItsTransposeIsRoutedToOneTriangle) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const std::int64_t side : {2048, 3000, 8192}) {
      const Problem problem = square(dtype, side, 8192, Structure::gram);
      const Plan plan = choose(problem, kH100, {});
      EXPECT_EQ(form_of(plan), hopper::Form::triangle) << describe(problem);
      EXPECT_STREQ(planner::reason_to_decline(problem, kH100, {}), nullptr);
    }
  }
}

TEST(Symmetric, OnlyAVouchedCIsMirrored) {
  Problem problem = square(DType::bf16, 2048, 2048, Structure::gram);
  problem.has_c = true;
  for (const auto& [name, plan] : explain(problem, kH100, {}).candidates) {
    EXPECT_NE(plan.finish, Finish::mirror) << name;
    EXPECT_TRUE(form_of(plan) == hopper::Form::dense || plan.finish == Finish::reduce) << name;
  }
}

TEST(Symmetric, EveryPlanMirrorsTheCallersLowerTriangle) {
  Options options;
  for (const Gpu& gpu : kGpus) {
    for (const DType dtype : {DType::f16, DType::f32, DType::f64, DType::c64, DType::c128}) {
      for (const std::int64_t side : {3, 700, 20000}) {
        options.batch_invariant = !options.batch_invariant;
        const Problem problem = square(dtype, side, 300, Structure::symmetric);
        for (const auto& [name, plan] : explain(problem, gpu.device, options).candidates) {
          const bool is_triangle = form_of(plan) == hopper::Form::triangle;
          EXPECT_EQ(plan.finish,
                    is_triangle && plan.schedule.splits == 1 ? Finish::none : Finish::mirror)
              << name;
          EXPECT_FALSE(plan.transpose) << name;
          EXPECT_EQ(plan.panel_m, is_triangle ? side : plan.panel_n) << name;
          EXPECT_EQ(plan.panel_m, plan.panel_n) << name;
        }
      }
    }
  }
}

TEST(Gated, IsOneKernelOnHopperAndTwoPassesElsewhere) {
  for (const Gpu& gpu : kGpus) {
    for (const std::int64_t m : {1, 64, 8192}) {
      const Plan plan = choose(gated(m, 14336, 4096), gpu.device, {});
      SCOPED_TRACE(std::string(gpu.name) + ": " + planner::name_of(plan));
      EXPECT_EQ(form_of(plan) == hopper::Form::gated, gpu.device.has_wgmma);
      EXPECT_EQ(plan.passes, gpu.device.has_wgmma ? 1 : 2);
      EXPECT_EQ(plan.scratch_bytes == 0, gpu.device.has_wgmma);
    }
  }
}

TEST(Gated, OneKernelNeedsAlignedKMajorWeights) {
  Problem unaligned = gated(512, 512, 512);
  unaligned.b.aligned = false;
  Problem mn_major = gated(512, 512, 512);
  mn_major.b = mn_major.b.transposed();
  for (const Problem& problem : {unaligned, mn_major}) {
    for (const auto& [name, plan] : explain(problem, kH100, {}).candidates) {
      EXPECT_EQ(plan.passes, 2) << name;
    }
  }
}

}  // namespace
}  // namespace mygemm::test
