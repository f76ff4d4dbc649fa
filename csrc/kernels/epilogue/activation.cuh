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

inline constexpr float kMinusLog2E = -1.44269504F;
/// gelu_tanh is x * sigmoid(kGeluLinear * x + kGeluCubic * x^3).
inline constexpr float kGeluLinear = 1.59576912F;
inline constexpr float kGeluCubic = 0.07135481F;

MYGEMM_DEVICE float sigmoid(float x) {
  return ptx::approximate_reciprocal(1 + ptx::approximate_exp2(kMinusLog2E * x));
}

/// The choice is made once for all the values.
template <int kCount>
MYGEMM_DEVICE void activate(Activation activation, Vector<float, kCount>& vector) {
  if (activation == Activation::none) return;
  if (activation == Activation::relu) {
#pragma unroll
    for (float& x : vector.values) x = x < 0 ? 0 : x;  // Keeps a NaN.
  } else if (activation == Activation::gelu) {
#pragma unroll
    for (float& x : vector.values) {
      const float tail = normal_tail(::fabsf(x));
      x *= x < 0 ? tail : 1 - tail;
    }
  } else {
    // Both are x * sigmoid(linear * x + cubic * x^3), which unlike 1 + tanh does not cancel when x
    // is negative.
    const bool is_silu = activation == Activation::silu;
    const float linear = is_silu ? kMinusLog2E : kMinusLog2E * kGeluLinear;
    const float cubic = is_silu ? 0 : kMinusLog2E * kGeluCubic;
#pragma unroll
    for (float& x : vector.values) {
      // The square is bounded, or silu would meet 0 * Inf.
      const float power = ptx::approximate_exp2(x * ::fmaf(cubic, ::fminf(x * x, 1e30F), linear));
      x *= ptx::approximate_reciprocal(1 + power);
    }
  }
}

/// Replaces each value by the slope there of an activation other than `none`.
template <int kCount>
MYGEMM_DEVICE void differentiate(Activation activation, Vector<float, kCount>& vector) {
  if (activation == Activation::relu) {
#pragma unroll
    for (float& x : vector.values) x = x <= 0 ? 0 : 1;
  } else if (activation == Activation::gelu) {
    constexpr float kDensityAtZero = 0.39894228F;
#pragma unroll
    for (float& x : vector.values) {
      const float tail = normal_tail(::fabsf(x));
      x = ::fmaf(kDensityAtZero * x, ptx::approximate_exp2(kMinusLog2E / 2 * x * x),
                 x < 0 ? tail : 1 - tail);
    }
  } else {
    const float linear = activation == Activation::silu ? 1 : kGeluLinear;
    const float cubic = activation == Activation::silu ? 0 : kGeluCubic;
#pragma unroll
    for (float& x : vector.values) {
      const float square = ::fminf(x * x, 1e30F);
      const float open = sigmoid(x * ::fmaf(cubic, square, linear));
      x = ::fmaf(x * (open * (1 - open)), ::fmaf(3 * cubic, square, linear), open);
    }
  }
}

}  // namespace mygemm
