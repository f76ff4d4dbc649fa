#include "planner/cost/correction.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <numeric>
#include <string_view>
#include <vector>

#include "layout/lines.h"
#include "planner/cost/terms.h"
#include "planner/families.h"

namespace mygemm::planner {
namespace {

using layout::Lines;
using layout::Major;

using FirstLayer = std::array<float, 48>;
using SecondLayer = std::array<float, 24>;

/// Two layers of rectified units, and then the logarithm of the correction.
struct Network {
  Features least;  ///< Of those that were timed. A feature is clamped to these two.
  Features most;
  std::array<FirstLayer, std::tuple_size_v<Features>> first;
  std::array<SecondLayer, std::tuple_size_v<FirstLayer>> second;
  SecondLayer second_bias;
  SecondLayer last;
  float last_bias;
};

/// The first layer has one for each variant that was timed.
struct Bias {
  std::string_view variant;
  FirstLayer values;
};

// kNetwork and kBiases.
#include "planner/data/h100/correction.inc"

const FirstLayer* bias_of(const Plan& plan) {
  // Never destroyed, since a thread may still multiply while the process exits.
  static const auto* const by_family = [] {
    auto* const table = new std::vector<std::vector<const FirstLayer*>>;
    for (const FamilyRules& rules : all_families()) {
      std::vector<const FirstLayer*>& biases = table->emplace_back();
      for (const std::string_view name : rules.variants) {
        const Bias* found = std::find_if(kBiases.begin(), kBiases.end(),
                                         [name](const Bias& bias) { return bias.variant == name; });
        biases.push_back(found == kBiases.end() ? nullptr : &found->values);
      }
    }
    return table;
  }();
  return (*by_family)[static_cast<std::size_t>(plan.family)][plan.schedule.variant];
}

template <class Inputs, class Weights, class Layer>
Layer rectified_layer(const Inputs& inputs, const Weights& weights, Layer sums) {
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    for (std::size_t unit = 0; unit < sums.size(); ++unit)
      sums[unit] += inputs[input] * weights[input][unit];
  }
  for (float& sum : sums) sum = std::max(sum, 0.0F);
  return sums;
}

float flag(bool value) { return value ? 1 : 0; }

/// From 0, if the lines may start at any byte, to 9, if they all start at a multiple of 512.
float pitch_alignment(const Lines& lines) {
  return static_cast<float>(__builtin_ctzll(lines.pitch * lines.element_bytes | 512));
}

}  // namespace

Features features_of(const Problem& problem, const Plan& plan, const Device& device) {
  constexpr double kFastMemoryGbPerS = 4000;  // Between the two cards that were timed.
  const Schedule& schedule = plan.schedule;
  const Lines a = layout::lines_of_a(problem);
  const Lines b = layout::lines_of_b(problem);
  const Lines d = layout::lines_of_output(problem.d, problem);
  const auto splits_to_fill = rules_of(plan.family).splits_to_fill;
  const double waves = splits_to_fill == nullptr
                           ? 1
                           : schedule.splits / splits_to_fill(problem, schedule.variant, device);
  const hopper::Variant* variant = hopper_variant(plan);
  const int tile_m = variant == nullptr ? 1 : variant->tile_m;
  const int tile_n = variant == nullptr ? 1 : variant->tile_n;
  const double down = ceil_ratio(real(problem.m), tile_m);
  const double across = ceil_ratio(real(problem.n), tile_n);
  const double paired = schedule.multicast == Multicast::a   ? across
                        : schedule.multicast == Multicast::b ? down
                                                             : 0;
  return {// The problem.
          octaves(problem.batch), octaves(problem.m), octaves(problem.n), octaves(problem.k),
          octaves(a.element_bytes), octaves(a.bytes() + b.bytes()),
          flag(device.memory_gb_per_s > kFastMemoryGbPerS),
          // How it lies in memory.
          flag(a.major == Major::k), flag(b.major == Major::k), flag(d.major == Major::k),
          flag(a.vectorizable()), flag(b.vectorizable()), flag(d.vectorizable()),
          pitch_alignment(a), pitch_alignment(b), pitch_alignment(d),
          // The plan's steps.
          flag(plan.prepare_a == Prepare::pack), flag(plan.prepare_b == Prepare::pack),
          flag(schedule.multicast == Multicast::a), flag(schedule.multicast == Multicast::b),
          flag(schedule.tail.has_value()), flag(schedule.reduces_in_cluster()),
          flag(schedule.reduces_in_scratch()), octaves(schedule.splits),
          octaves(schedule.scratch_slices()),
          // Its tiles, and how well they fit the problem and the GPU.
          flag(variant != nullptr), octaves(tile_m), octaves(tile_n), octaves(down),
          octaves(across), static_cast<float>(real(problem.m) / (down * tile_m)),
          static_cast<float>(real(problem.n) / (across * tile_n)),
          flag(static_cast<std::int64_t>(paired) % 2 != 0), octaves(waves),
          static_cast<float>(waves / std::ceil(waves - 1e-9)), octaves(plan.microseconds)};
}

double correction(const Problem& problem, const Plan& plan, const Device& device) {
  const FirstLayer* bias = bias_of(plan);
  if (bias == nullptr) return 1;
  Features features = features_of(problem, plan, device);
  for (std::size_t i = 0; i < features.size(); ++i)
    features[i] = std::min(std::max(features[i], kNetwork.least[i]), kNetwork.most[i]);
  const SecondLayer units = rectified_layer(rectified_layer(features, kNetwork.first, *bias),
                                            kNetwork.second, kNetwork.second_bias);
  return std::exp(
      std::inner_product(units.begin(), units.end(), kNetwork.last.begin(), kNetwork.last_bias));
}

}  // namespace mygemm::planner
