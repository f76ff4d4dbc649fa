#include "runtime/plan_key.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "problems.h"

namespace mygemm::test {
namespace {

using runtime::PlanKey;

struct Inputs {
  Problem problem = product(DType::f32, 64, 64, 64, 64);
  Options options;
  std::uint64_t context_id = 1;
  int reserved_sms = 0;

  PlanKey key() const { return {problem, options, context_id, reserved_sms}; }
};

using Change = std::function<void(Inputs&)>;

std::vector<Change> changes_of_one_field() {
  std::vector<Change> changes = {
      [](Inputs& in) { ++in.problem.batch; },
      [](Inputs& in) { ++in.problem.m; },
      [](Inputs& in) { ++in.problem.n; },
      [](Inputs& in) { ++in.problem.k; },
      [](Inputs& in) { in.problem.has_c = true; },
      [](Inputs& in) { in.problem.activation = Activation::relu; },
      [](Inputs& in) { in.problem.activation = Activation::silu; },
      [](Inputs& in) { in.problem.epilogue = EpilogueKind::gated; },
      [](Inputs& in) { in.problem.complex_factors = true; },
      [](Inputs& in) { in.problem.scale_a = Scale::whole; },
      [](Inputs& in) { in.problem.scale_b = Scale::whole; },
      [](Inputs& in) { in.problem.cut = Cut::m; },
      [](Inputs& in) { in.problem.gathers_a = true; },
      [](Inputs& in) { in.problem.keeps_factors = true; },
      [](Inputs& in) { in.options.precision = Precision::ieee; },
      [](Inputs& in) { in.options.batch_invariant = true; },
      [](Inputs& in) { in.options.kernel = "mma"; },
      [](Inputs& in) { --in.options.scratch_limit; },
      [](Inputs& in) { --in.options.scratch_at_hand; },
      [](Inputs& in) { in.problem.structure = Structure::gram; },
      [](Inputs& in) { ++in.context_id; },
      [](Inputs& in) { ++in.reserved_sms; },
  };
  for (const auto matrix : {&Problem::a, &Problem::b, &Problem::c, &Problem::d}) {
    for (const auto stride : {&Strides::batch, &Strides::row, &Strides::col}) {
      changes.emplace_back([=](Inputs& in) { ++((in.problem.*matrix).strides.*stride); });
    }
    changes.emplace_back([=](Inputs& in) { (in.problem.*matrix).dtype = DType::bf16; });
    changes.emplace_back([=](Inputs& in) { (in.problem.*matrix).aligned = false; });
    changes.emplace_back(
        [=](Inputs& in) { (in.problem.*matrix).quantization.format = WeightFormat::int4; });
    changes.emplace_back([=](Inputs& in) { (in.problem.*matrix).quantization.group_size = 256; });
  }
  return changes;
}

TEST(PlanKey, EachFieldGivesAKeyOfItsOwn) {
  std::vector<PlanKey> keys = {Inputs().key()};
  for (const Change& change : changes_of_one_field()) {
    Inputs inputs;
    change(inputs);
    EXPECT_EQ(std::count(keys.begin(), keys.end(), inputs.key()), 0) << "change " << keys.size();
    keys.push_back(inputs.key());
    EXPECT_TRUE(keys.back() == inputs.key());
    EXPECT_EQ(PlanKey::Hash()(keys.back()), PlanKey::Hash()(inputs.key()));
  }
}

}  // namespace
}  // namespace mygemm::test
