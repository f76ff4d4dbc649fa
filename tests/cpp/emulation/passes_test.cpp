#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/launch.h"
#include "product.h"
#include "weights.h"

namespace mygemm::emulation {
namespace {

using Floats = std::vector<float>;
using Ints = std::vector<std::int32_t>;

Floats random_floats(int count, unsigned seed) {
  std::mt19937 random(seed);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random() % 97) / 8 - 6.0625F;
  return values;
}

template <class Index>
void check_sort(int tokens, int top_k, int experts) {
  const int count = tokens * top_k;
  std::mt19937 random(1);
  std::vector<Index> index(count);
  for (Index& expert : index) expert = static_cast<Index>(random() % (experts + 2)) - 1;
  if constexpr (sizeof(Index) == 8) index[0] = Index{1} << 32;
  const auto bin = [&](int slot) {
    return index[slot] < 0 ? experts : std::min<Index>(index[slot], experts);
  };
  Ints order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int x, int y) { return bin(x) < bin(y); });

  Ints offsets(experts);
  Ints slots(count);
  Ints owners(count);
  Ints places(count);
  Ints counts(count > SortStep::kSlotsOfOneBlock ? SortStep::kMostBlocks * (experts + 1) : 0, -1);
  passes::launch(
      SortStep{index.data(), sizeof(Index) == 8 ? DType::i64 : DType::i32, count, top_k, experts,
               offsets.data(), slots.data(), owners.data(), places.data(), counts.data()},
      {device(), nullptr});
  ASSERT_EQ(slots, order);
  for (int place = 0; place < count; ++place) {
    ASSERT_EQ(owners[place], order[place] / top_k);
    ASSERT_EQ(places[order[place]], bin(order[place]) < experts ? place : -1);
  }
  for (int expert = 0; expert < experts; ++expert) {
    ASSERT_EQ(offsets[expert], std::count_if(order.begin(), order.end(),
                                             [&](int slot) { return bin(slot) <= expert; }));
  }
}

TEST(Experts, TheSortIsStableAndPutsBadIndicesLast) {
  check_sort<std::int64_t>(1, 1, 1);
  check_sort<std::int32_t>(SortStep::kSlotsOfOneBlock / 8, 8, 32);
  check_sort<std::int64_t>(683, 3, 7);
  check_sort<std::int32_t>(300, 9, SortStep::kMostExperts);
}

double hidden_value(const Gate& gate, double g, double u) {
  if (gate.limit) {
    g = std::min(g, *gate.limit);
    return (std::clamp(u, -*gate.limit, *gate.limit) + 1) * g / (1 + std::exp(-gate.alpha * g));
  }
  if (gate.activation == Activation::relu) return std::max(g, 0.0) * u;
  if (gate.activation == Activation::silu) return g / (1 + std::exp(-g)) * u;
  if (gate.activation == Activation::gelu) return g / 2 * (1 + std::erf(g / std::sqrt(2))) * u;
  return g / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (g + 0.044715 * g * g * g))) * u;
}

void check_gate(const Gate& gate, int width) {
  const Ints slots = {2, 0, 3, 4, 1};
  const Ints places = {1, -1, 0, 2, 3};
  const Floats weights = {0.5F, NAN, 2, -1, 0.25F};
  const int rows = 5;
  const Floats factors = random_floats(2 * rows * width, 1);
  const Floats grads = random_floats(rows * width, 2);
  Floats hidden(grads.size());
  Floats weighted(grads.size());
  Floats grad_factors(factors.size(), NAN);
  Floats grad_weights(rows, NAN);
  GateStep step{gate, DType::f32, rows, width, factors.data(), hidden.data()};
  passes::launch(step, {device(), nullptr});
  step.hidden = weighted.data();
  passes::launch(GateBackwardStep{step,
                                  grads.data(),
                                  {weights.data()},
                                  slots.data(),
                                  places.data(),
                                  grad_factors.data(),
                                  grad_weights.data()},
                 {device(), nullptr});

  EXPECT_EQ(grad_weights[1], 0);
  EXPECT_EQ(grad_factors.back(), 0);
  for (int row = 0; row < rows - 1; ++row) {
    double dot = 0;
    for (int col = 0; col < width; ++col) {
      const int i = row * width + col;
      const int at_gate = gate.interleaved ? 2 * i : i + row * width;
      const int at_up = at_gate + (gate.interleaved ? 1 : width);
      constexpr double kNudge = 1e-6;
      const auto value = [&](double dg, double du) {
        return hidden_value(gate, factors[at_gate] + dg, factors[at_up] + du);
      };
      const double scale = weights[slots[row]] * grads[i] / (2 * kNudge);
      ASSERT_NEAR(hidden[i], value(0, 0), 2e-5);
      ASSERT_NEAR(weighted[i], weights[slots[row]] * value(0, 0), 4e-5);
      ASSERT_NEAR(grad_factors[at_gate], scale * (value(kNudge, 0) - value(-kNudge, 0)), 2e-4);
      ASSERT_NEAR(grad_factors[at_up], scale * (value(0, kNudge) - value(0, -kNudge)), 2e-4);
      dot += grads[i] * value(0, 0);
    }
    EXPECT_NEAR(grad_weights[slots[row]], dot, 1e-3);
  }
}

TEST(Experts, EachGateAndItsGradientsFollowTheirDefinition) {
  for (const int width : {3, 136}) {
    for (const Activation activation :
         {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
      check_gate({activation, false, std::nullopt}, width);
    }
    check_gate({Activation::silu, true, 3.0}, width);
  }
}

TEST(Experts, CombiningSkipsSlotsWithoutAPlace) {
  constexpr int kTopK = 5;
  const Ints places = {3, -1, 0, 7, 5, 1, 2, 6, 4, -1};
  const Floats weights = {1, NAN, 2, -1, 0.5F, 4, 1, 1, -2, NAN};
  for (const int width : {7, 520}) {
    const Floats rows = random_floats(8 * width, 3);
    Floats result(std::size_t{2} * width);
    passes::launch(CombineStep{DType::f32,
                               2,
                               kTopK,
                               width,
                               rows.data(),
                               {weights.data()},
                               places.data(),
                               result.data()},
                   {device(), nullptr});
    for (int i = 0; i < 2 * width; ++i) {
      float sum = 0;
      for (int slot = i / width * kTopK; slot < (i / width + 1) * kTopK; ++slot) {
        if (places[slot] >= 0) sum += weights[slot] * rows[places[slot] * width + i % width];
      }
      ASSERT_EQ(result[i], sum) << i;
    }
  }
}

template <class Element>
void check_decoding(DType dtype, Quantization quantization, int n, int k) {
  const Weight<Element> weight(quantization, n, k);
  std::vector<Element> values(weight.values.size(), Element(NAN));
  passes::launch(DecodeStep{quantization, dtype, 1, n, k, weight.data.data(), weight.scales.data(),
                            values.data()},
                 {device(), nullptr});
  for (int i = 0; i < n * k; ++i) {
    ASSERT_EQ(static_cast<float>(values[i]), weight.values[i])
        << "format " << static_cast<int>(quantization.format) << ", value " << i;
  }
}

TEST(Decode, EveryFormatFollowsItsDefinition) {
  for (const Quantization quantization : kQuantizations) {
    check_decoding<__nv_bfloat16>(DType::bf16, quantization, 11, 648);
    check_decoding<__half>(DType::f16, quantization, 3, 37);
  }
}

TEST(Softmax, PatchesWithOriginsOfTheirOwnAreBroughtToTheLargest) {
  constexpr int kRows = 3;
  constexpr int kPatches = 35;
  constexpr int kCols = kPatches * kPatchCols - 3;
  // Every term is 1. In the last two rows one patch's origin lies 50 above the target's logit.
  const Floats logits = {2, -7, -INFINITY};
  Floats patches(std::size_t{2} * kPatches * kRows, kPatchCols);
  for (int i = 0; i < kPatches * kRows; ++i)
    patches[i] = std::max(logits[i % kRows], kLowestOrigin);
  patches[33 * kRows + 1] = patches[33 * kRows + 2] = 43;
  std::vector<__nv_bfloat16> terms(std::size_t{kRows} * kCols, __nv_bfloat16(1));
  Floats scales(kRows);
  Floats others(kRows);
  Floats losses(kRows);
  passes::launch(SoftmaxStep{kRows, kCols, terms.data(), kCols, patches.data(), logits.data(),
                             scales.data(), others.data(), losses.data()},
                 {device(), nullptr});

  constexpr float kAll = kPatches * kPatchCols + 1;
  EXPECT_FLOAT_EQ(scales[0], 1 / kAll);
  EXPECT_FLOAT_EQ(others[0], 1 - 1 / kAll);
  EXPECT_FLOAT_EQ(losses[0], std::log(kAll));
  EXPECT_FLOAT_EQ(scales[1], 1.0F / kPatchCols);
  EXPECT_FLOAT_EQ(losses[1], 50 + std::log(1.0F * kPatchCols));
  EXPECT_EQ(losses[2], INFINITY);
  const float expected[] = {1, static_cast<float>(__nv_bfloat16(std::exp(-50.0F))), 0};
  for (int i = 0; i < kRows * kCols; ++i) {
    ASSERT_EQ(static_cast<float>(terms[i]), i % kCols / kPatchCols == 33 ? 1 : expected[i / kCols])
        << i;
  }
}

}  // namespace
}  // namespace mygemm::emulation
