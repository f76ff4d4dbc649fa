// The activations. No product here feeds a plain sum, so the compiler has no contraction to choose,
// and every kernel gives the same bits.
#pragma once

#include <cmath>

#include "core/problem.h"
#include "kernels/common/numeric.cuh"
#include "ptx/approximate.cuh"

namespace mygemm {

/// The chance that a standard normal value exceeds `x`, in a third of the instructions of erff. The
/// polynomial is a minimax fit of its logarithm, weighted to bound the error of x * normal_tail(x):
/// 5e-8. It falls without end, so `x` needs no bound.
MYGEMM_DEVICE float normal_tail(float x) {
  constexpr float kCoefficients[] = {
      3.37372182e-5F,  -1.61290906e-4F, -1.91710751e-4F, 7.12687459e-3F,
      -5.25336195e-2F, -0.45919828F,    -1.15110604F,    -1};
  float logarithm = -2.33490096e-6F;
#pragma unroll
  for (const float coefficient : kCoefficients) logarithm = ::fmaf(logarithm, x, coefficient);
  return ptx::approximate_exp2(logarithm);
}

inline constexpr float kLog2E = 1.44269504F;

/// 1 / (1 + 2^x), which is sigmoid(-x / kLog2E).
MYGEMM_DEVICE float logistic(float x) {
  return ptx::approximate_reciprocal(1 + ptx::approximate_exp2(x));
}

/// The choice is made once for all the values. Returns the slopes there, whose code goes if they
/// are not used.
template <int kCount>
MYGEMM_DEVICE Vector<float, kCount> activate(Activation activation, Vector<float, kCount>& vector) {
  auto slopes = each([](float) { return 1.0F; }, vector);
  if (activation == Activation::none) return slopes;
  if (activation == Activation::relu) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      float& x = vector[i];
      slopes[i] = x <= 0 ? 0 : 1;
      x = x < 0 ? 0 : x;  // Keeps a NaN.
    }
  } else if (activation == Activation::gelu) {
    constexpr float kDensityAtZero = 0.39894228F;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      float& x = vector[i];
      const float tail = normal_tail(::fabsf(x));
      const float open = x < 0 ? tail : 1 - tail;
      slopes[i] = ::fmaf(kDensityAtZero * x, ptx::approximate_exp2(-kLog2E / 2 * x * x), open);
      x *= open;
    }
  } else {
    // Both are x * sigmoid(linear * x + cubic * x^3), which unlike 1 + tanh does not cancel when x
    // is negative.
    const float linear = activation == Activation::silu ? 1 : 1.59576912F;
    const float cubic = activation == Activation::silu ? 0 : 0.07135481F;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      float& x = vector[i];
      const float square = ::fminf(x * x, 1e30F);  // Bounded, or silu would meet 0 * Inf.
      const float open = logistic(x * ::fmaf(-kLog2E * cubic, square, -kLog2E * linear));
      x *= open;
      slopes[i] = ::fmaf(::fmaf(-x, open, x), ::fmaf(3 * cubic, square, linear), open);
    }
  }
  return slopes;
}

}  // namespace mygemm
