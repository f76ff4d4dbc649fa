// The planner on a model of the GPU that was timed, for planner.py to call through ctypes.
#include "planner/planner.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include "planner/cost/cost.h"
#include "planner/gpus.h"
#include "planner/names.h"
#include "planner/search.h"
#include "planner/shortlist.h"
#include "planner/steps.h"

namespace {

using namespace mygemm;

constexpr Device kDevice = planner::h200();

struct Sample {
  Problem problem;
  Problem panel;
  Problem seen;
  Plan plan;
};

std::vector<Sample> samples;
Problem current;
Options options;

DType dtype_named(std::string_view name) {
  for (const DType dtype : kAllDTypes) {
    if (name_of(dtype) == name) return dtype;
  }
  return DType::e4m3;
}

Matrix dense(DType dtype, char order, std::int64_t rows, std::int64_t cols) {
  return {dtype, {rows * cols, order == 'n' ? cols : 1, order == 'n' ? 1 : rows}};
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// The next three functions speak of this product. `sizes` is the batch, M, N and K.
void set_product(const char* dtype, const char* out_dtype, int precision, const char* layout,
                 const std::int64_t* sizes) {
  current = {sizes[0], sizes[1], sizes[2], sizes[3], {}, {}, {}, {}};
  current.a = dense(dtype_named(dtype), layout[0], current.m, current.k);
  current.b = dense(dtype_named(dtype), layout[1], current.k, current.n);
  current.d = dense(dtype_named(out_dtype), 'n', current.m, current.n);
  if (is_8_bit_float(current.dtype())) {
    current.epilogue = EpilogueKind::scaled;
    current.scale_a = current.scale_b = Scale::whole;
  }
  options.precision = static_cast<Precision>(precision);
}

/// Returns the kind.
int place(float* coordinates) {
  const planner::Place found =
      planner::place_of(current, options.precision).value_or(planner::Place{});
  std::copy(found.coordinates.begin(), found.coordinates.end(), coordinates);
  return found.kind;
}

const char* chosen_plan() {
  static std::string name;
  name = planner::name_of(planner::choose(current, kDevice, options));
  return name.c_str();
}

/// Returns the sample's index, or -1 for a plan that this planner does not have. `waves` receives
/// those that would give a plan its slices in scratch memory, and then a 0.
int add_sample(const char* name, double* waves) {
  Options forced = options;
  forced.kernel = name;
  Plan plan;
  try {
    plan = planner::choose(current, kDevice, forced);
  } catch (const std::invalid_argument&) {
    return -1;
  }
  const Problem problem = plan.transpose ? current.transposed() : current;
  for (const double count : planner::kSplitWaves) {
    if (plan.schedule.reduces_in_scratch() &&
        planner::slices_for(count, problem, plan, kDevice) == plan.schedule.splits) {
      *waves++ = count;
    }
  }
  *waves = 0;
  const Problem panel = planner::first_panel(problem, plan);
  samples.push_back({problem, panel, planner::kernel_problem(panel, plan), plan});
  return static_cast<int>(samples.size()) - 1;
}

int constant_count() { return sizeof(planner::Constants) / sizeof(double); }

void read_constants(bool fitted, double* values) {
  const planner::Constants constants = fitted ? planner::kFitted : planner::Constants{};
  std::memcpy(values, &constants, sizeof(constants));
}

void estimate(const double* values, const std::int64_t* indices, int count, double* microseconds) {
  planner::Constants constants;
  std::memcpy(static_cast<void*>(&constants), values, sizeof(constants));
  constants.memory.throttled_line = 0;
  for (int i = 0; i < count; ++i) {
    const auto& [problem, panel, seen, plan] = samples[indices[i]];
    microseconds[i] = planner::plan_cost(problem, panel, seen, plan, kDevice, constants);
  }
}

}  // extern "C"
#pragma GCC visibility pop
