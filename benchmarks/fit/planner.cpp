// The planner on models of the GPUs that were timed, for planner.py to call through ctypes.
#include "planner/planner.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "../../tests/cpp/devices.h"
#include "planner/cost/correction.h"
#include "planner/cost/cost.h"
#include "planner/gpus.h"
#include "planner/names.h"
#include "planner/search.h"
#include "planner/shortlist.h"
#include "planner/steps.h"

namespace {

using namespace mygemm;

constexpr test::Gpu kH200 = {"H200", planner::h200()};

/// Null past the last.
const test::Gpu* card_at(std::size_t index) {
  if (index == 0) return &kH200;
  return index <= std::size(test::kGpus) ? &test::kGpus[index - 1] : nullptr;
}

struct Sample {
  Problem problem;
  Problem panel;
  Problem seen;
  Plan plan;
  const Device* device;
};

std::vector<Sample> samples;
Problem current;
const Device* current_device;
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

std::optional<Plan> plan_named(const char* name) {
  Options forced = options;
  forced.kernel = name;
  try {
    return planner::choose(current, *current_device, forced);
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* card_name(int card) {
  const test::Gpu* gpu = card_at(card);
  return gpu == nullptr ? nullptr : gpu->name.data();
}

/// The next four functions speak of this product. `sizes` is the batch, M, N and K.
void set_product(int card, const char* dtype, const char* out_dtype, int precision,
                 const char* layout, const std::int64_t* sizes) {
  current_device = &card_at(card)->device;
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
  name = planner::name_of(planner::choose(current, *current_device, options));
  return name.c_str();
}

int has_plan(const char* name) { return plan_named(name) ? 1 : 0; }

/// Returns the sample's index, or -1 for a plan that this planner does not have. `waves` receives
/// those that would give a plan its slices in scratch memory, and then a 0.
int add_sample(const char* name, double* waves) {
  const std::optional<Plan> found = plan_named(name);
  if (!found) return -1;
  const Plan& plan = *found;
  const Problem problem = plan.transpose ? current.transposed() : current;
  for (const double count : planner::kSplitWaves) {
    if (plan.schedule.reduces_in_scratch() &&
        planner::slices_for(count, problem, plan, *current_device) == plan.schedule.splits) {
      *waves++ = count;
    }
  }
  *waves = 0;
  const Problem panel = planner::first_panel(problem, plan);
  samples.push_back({problem, panel, planner::kernel_problem(panel, plan), plan, current_device});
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
    const auto& [problem, panel, seen, plan, device] = samples[indices[i]];
    microseconds[i] = planner::plan_cost(problem, panel, seen, plan, *device, constants);
  }
}

int feature_count() { return std::tuple_size_v<planner::Features>; }

void describe(const double* microseconds, const std::int64_t* indices, int count, double* values) {
  for (int i = 0; i < count; ++i) {
    auto [problem, panel, seen, plan, device] = samples[indices[i]];
    plan.microseconds = microseconds[i];
    const planner::Features features = planner::features_of(problem, plan, *device);
    values = std::copy(features.begin(), features.end(), values);
  }
}

}  // extern "C"
#pragma GCC visibility pop
