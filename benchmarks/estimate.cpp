// The cost model with its constants as an argument, for benchmarks/fit.py to call through ctypes.
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "kernels/hopper/spec.h"
#include "planner/cost.h"
#include "planner/gpus.h"
#include "planner/names.h"
#include "planner/steps.h"

namespace {

using namespace mygemm;

struct Sample {
  Problem panel;
  Problem seen;
  Plan plan;
};

std::vector<Sample>& samples() {
  static std::vector<Sample> all;
  return all;
}

DType dtype_named(std::string_view name) {
  for (const DType dtype : kAllDTypes) {
    if (name_of(dtype) == name) return dtype;
  }
  if (name == name_of(DType::e4m3)) return DType::e4m3;
  throw std::invalid_argument("unknown dtype");
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// `sizes` is batch, M, N, K, then the batch, row and column strides of A and of B. Returns the
/// sample's index, or -1 for a plan that this build of the planner does not know.
int add_sample(const char* dtype, const char* out_dtype, const std::int64_t* sizes,
               const char* name) {
  try {
    Problem problem{sizes[0], sizes[1], sizes[2], sizes[3], {}, {}, {}, {}, false};
    problem.a = {dtype_named(dtype), {sizes[4], sizes[5], sizes[6]}, true};
    problem.b = {dtype_named(dtype), {sizes[7], sizes[8], sizes[9]}, true};
    problem.d = {dtype_named(out_dtype), {problem.m * problem.n, problem.n, 1}, true};
    if (is_8_bit_float(problem.dtype())) {
      problem.epilogue = EpilogueKind::scaled;
      problem.scale_a = problem.scale_b = Scale::whole;
    }
    Plan plan = planner::parse_selection(name).plan;
    const Problem folded = planner::fold_batch(problem);
    const Problem panel = plan.transpose ? folded.transposed() : folded;
    planner::add_needed_steps(panel, {}, plan);
    const Problem seen = planner::kernel_problem(panel, plan);
    if (plan.schedule.tail)
      plan.schedule.tail = hopper::tail_of(seen, plan.schedule, planner::h100());
    samples().push_back({panel, seen, plan});
    return static_cast<int>(samples().size()) - 1;
  } catch (const std::invalid_argument&) {
    return -1;
  }
}

int constant_count() { return sizeof(planner::Constants) / sizeof(double); }

void current_constants(double* values) {
  std::memcpy(values, &planner::fitted_constants(), sizeof(planner::Constants));
}

void estimate(const double* values, const std::int64_t* indices, int count, double* microseconds) {
  planner::Constants constants{};
  std::memcpy(&constants, values, sizeof(constants));
  const Device device = planner::h100();
  for (int i = 0; i < count; ++i) {
    const Sample& sample = samples()[indices[i]];
    microseconds[i] =
        planner::panel_cost(sample.panel, sample.seen, sample.plan, device, constants);
  }
}

}  // extern "C"
#pragma GCC visibility pop
