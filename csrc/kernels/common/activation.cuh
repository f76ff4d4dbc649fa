// The activations. No product here feeds a plain sum, so the compiler has no contraction to choose,
// and every kernel gives the same bits.
#pragma once

#include <cmath>

#include "core/problem.h"
#include "kernels/common/numeric.cuh"
#include "ptx/approximate.cuh"

namespace mygemm {

/// Applies an activation other than `none`. The choice is made once for all the values.
template <int kCount>
MYGEMM_DEVICE void activate(Activation activation, Vector<float, kCount>& values) {
  if (activation == Activation::relu) {
#pragma unroll
    for (float& x : values.values) x = x < 0 ? 0 : x;  // Keeps a NaN.
  } else if (activation == Activation::gelu) {
#pragma unroll
    for (float& x : values.values) x = ::fmaf(0.5F * x, ::erff(x * 0.70710678F), 0.5F * x);
  } else {
    // Both are x * sigmoid(linear * x + cubic * x^3), which unlike 1 + tanh does not cancel when x
    // is negative.
    constexpr float kMinusLog2E = -1.44269504F;
    const bool is_silu = activation == Activation::silu;
    const float linear = is_silu ? kMinusLog2E : kMinusLog2E * 1.59576912F;
    const float cubic = is_silu ? 0 : kMinusLog2E * 0.07135481F;
#pragma unroll
    for (float& x : values.values) {
      // The square is bounded, or silu would meet 0 * Inf.
      const float power = ptx::approximate_exp2(x * ::fmaf(cubic, ::fminf(x * x, 1e30F), linear));
      x *= ptx::approximate_reciprocal(1 + power);
    }
  }
}

}  // namespace mygemm
