#include "planner/tuning.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>
#include <stdexcept>
#include <string>

#include "devices.h"
#include "problems.h"

namespace mygemm::test {
namespace {

using planner::NearestRows;
using planner::Rival;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::string kind(const Problem& problem, Precision precision = Precision::fp32,
                 const Rival& rival = {}) {
  return planner::name_of(planner::kind_of(problem, precision, rival));
}

planner::Product sized(const char* name, std::int64_t m, std::int64_t n, std::int64_t k,
                       std::int64_t batch = 1) {
  return {planner::parse_kind(name), batch, m, n, k};
}

// Stored files hold these names, so none may change.
TEST(Kind, NamesWhatIsNotAsUsual) {
  Problem linear = product(DType::bf16, 100, 768, 256);
  EXPECT_EQ(kind(linear), "mm bfloat16 nn");
  linear.b = row_major(DType::bf16, 768, 256).transposed();
  linear.has_c = true;
  EXPECT_EQ(kind(linear), "mm bfloat16 nt c=matrix");
  EXPECT_EQ(kind(linear, Precision::fp32, {Rival::Routine::mv, true}), "mv bfloat16 nt c=out");
  linear.c.strides = {0, 0, 1};
  linear.activation = Activation::gelu_tanh;
  linear.d.dtype = DType::f32;
  linear.a.aligned = false;
  EXPECT_EQ(kind(linear), "mm bfloat16 nt c=row out=wide a_align=2 activation=gelu_tanh");

  EXPECT_EQ(kind(product(DType::f16, 64, 50257, 772)),
            "mm float16 nn a_align=8 b_align=2 d_align=2");
  Problem batch = product(DType::f32, 64, 64, 64, 8);
  batch.b.strides.batch = 0;
  batch.d = batch.d.transposed();
  batch.structure = Structure::gram;
  EXPECT_EQ(kind(batch, Precision::tf32, {Rival::Routine::mm, false, true}),
            "mm float32 nn d=t shared=b structure=gram precision=tf32 pytorch=tf32");
  EXPECT_EQ(kind(product(DType::c64, 8, 8, 8), Precision::fp16x3),
            "mm complex64 nn precision=fp16x3");
}

TEST(Kind, SurvivesItsName) {
  RandomProblems problems(21);
  for (int i = 0; i < 2000; ++i) {
    const Problem problem = problems.next();
    if (!planner::is_tunable(problem)) continue;
    const planner::Kind given = planner::kind_of(problem, static_cast<Precision>(i % 4), {});
    EXPECT_EQ(planner::parse_kind(planner::name_of(given)), given) << describe(problem);
  }
}

TEST(Kind, NamesTheWordThatItDoesNotKnow) {
  const auto refuses = [](const char* name, const char* cause) {
    EXPECT_THAT([name] { planner::parse_kind(name); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(cause)));
  };
  refuses("mm bfloat16", "lacks");
  refuses("mm half nt", "word \"half\"");
  refuses("mm float16 nt c=bias", "word \"c=bias\"");
  refuses("mm float16 nt tn", "word \"tn\"");
}

TEST(NearestRows, ReachesHalfAgainAsFar) {
  NearestRows table;
  table.add(sized("mm bfloat16 nt", 1200, 768, 256), 7);
  const auto find = [&](std::int64_t m) {
    return table.find(sized("mm bfloat16 nt", m, 768, 256));
  };
  for (const int m : {800, 1199, 1200, 1201, 1800}) EXPECT_EQ(find(m), 7) << m;
  for (const int m : {1, 799, 1801}) EXPECT_EQ(find(m), NearestRows::kNone) << m;
}

TEST(NearestRows, PowersOfTwoLeaveNoGap) {
  NearestRows table;
  for (int bits = 0; bits <= 10; ++bits) table.add(sized("mm float16 nt", 1 << bits, 64, 64), bits);
  for (int m = 1; m <= 1024; ++m) {
    const int bits = table.find(sized("mm float16 nt", m, 64, 64));
    ASSERT_NE(bits, NearestRows::kNone) << m;
    const int rows = 1 << bits;
    EXPECT_TRUE(m * m < 2 * rows * rows && rows * rows < 2 * m * m) << m;
  }
}

TEST(NearestRows, OnlyTheRowsMayDiffer) {
  NearestRows table;
  table.add(sized("mm bfloat16 nt", 1000, 1000, 1000), 0);
  table.add(sized("mm bfloat16 tn", 1000, 1000, 1000), 1);
  table.add(sized("mm bfloat16 tn", 1000, 1000, 1300), 2);
  EXPECT_EQ(table.find(sized("mm bfloat16 nt", 1000, 900, 1000)), 0);
  EXPECT_EQ(table.find(sized("mm bfloat16 tn", 1000, 1000, 1100)), 1);
  EXPECT_EQ(table.find(sized("mm bfloat16 tn", 1000, 1000, 1200)), 2);
  for (const planner::Product& other :
       {sized("mm bfloat16 nt", 1000, 1000, 1008), sized("mm bfloat16 nt", 1008, 1008, 1000),
        sized("mm bfloat16 nt", 1000, 1000, 1000, 2), sized("mm float16 nt", 1000, 1000, 1000),
        sized("mm bfloat16 nt c=row", 1000, 1000, 1000)}) {
    EXPECT_EQ(table.find(other), NearestRows::kNone);
  }
}

TEST(PlansWorthTiming, LeadWithTheChoiceAndDiffer) {
  const Problem problem = product(DType::f16, 512, 1024, 4096);
  for (const Gpu& gpu : kGpus) {
    const auto plans = planner::plans_worth_timing(problem, gpu.device, {}, 8);
    EXPECT_EQ(plans.front().name, planner::explain(problem, gpu.device, {}).candidates[0].name);
    std::set<std::string> names;
    std::set<std::string> variants;
    for (const planner::Candidate& plan : plans) {
      names.insert(plan.name);
      variants.insert(plan.name.substr(0, plan.name.find('+')));
    }
    EXPECT_EQ(names.size(), 8U) << gpu;
    EXPECT_GE(variants.size(), 3U) << gpu;
  }
}

TEST(TryChoose, RefusesWithoutThrowing) {
  const Options gemv = forcing("gemv_dot_32+plain");
  Problem problem = product(DType::f16, 4, 512, 512);
  problem.b = problem.b.transposed();
  EXPECT_TRUE(planner::try_choose(problem, kA100, gemv));
  problem.m = 5;
  EXPECT_FALSE(planner::try_choose(problem, kA100, gemv));
}

}  // namespace
}  // namespace mygemm::test
