// What becomes of a sum. Each functor serves every kernel, and so gives the same bits in all.
//
// It is given a fragment, some outputs that one thread holds, and returns their results. It does
// not know where they lie. A fragment has
//   sums[p]        a Vector for each of the functor's kProducts,
//   has_c(), c()   the values of C,
//   scales()       the products of the row's and the column's scale, if kReadsScales,
//   activation(),
//   keep(i, v)     which stores factor i, if the problem keeps them.
// A kernel that knows one of these in advance makes it a constant, and the branch on it goes.
// The functors that only the Hopper kernel has are in fused.cuh.
#pragma once

#include <cmath>
#include <type_traits>

#include "core/operands.h"
#include "kernels/common/numeric.cuh"
#include "kernels/epilogue/activation.cuh"
#include "kernels/epilogue/formats.cuh"

namespace mygemm {

/// activation(alpha * sum + beta * c), in the accumulator's type.
template <class Element>
struct Linear {
  using Result = Accumulator<Element>;
  using Stored = std::conditional_t<(sizeof(Result) > sizeof(Element)), Formats<Element, Result>,
                                    Formats<Element>>;
  static constexpr int kProducts = 1;
  static constexpr bool kReadsScales = false;

  Result alpha;
  Result beta;

  explicit Linear(const Operands& operands)
      : alpha(scalar_as<Result>(operands.alpha)), beta(scalar_as<Result>(operands.beta)) {}

  /// Adding +0 also removes the sign of a zero sum, which depends on how far a kernel pads K.
  MYGEMM_DEVICE Result scale(Result sum) const { return scale_add(alpha, sum, Result{}); }
  MYGEMM_DEVICE Result add_c(Result scaled, Result c) const { return scale_add(beta, c, scaled); }

  template <class Fragment>
  MYGEMM_DEVICE auto operator()(const Fragment& fragment) const {
    auto results = each([&](Result sum) { return scale(sum); }, fragment.sums[0]);
    if (fragment.has_c()) {
      results = each([&](Result x, Result c) { return add_c(x, c); }, results, fragment.c());
    }
    if constexpr (std::is_same_v<Result, float>) activate(fragment.activation(), results);
    return results;
  }
};

/// sum * scale_a * scale_b + c, in float32. The scales meet first, so that the transposed product
/// gives the same bits.
struct Scaled {
  using Result = float;
  using Stored = Formats<__nv_bfloat16, __half, float>;
  static constexpr int kProducts = 1;
  static constexpr bool kReadsScales = true;

  explicit Scaled(const Operands& /*operands*/) {}

  template <class Fragment>
  MYGEMM_DEVICE auto operator()(const Fragment& fragment) const {
    const auto sums = convert_each<float>(fragment.sums[0]);
    return each([](float sum, float scale, float c) { return ::fmaf(sum, scale, c); }, sums,
                fragment.scales(), fragment.has_c() ? fragment.c() : decltype(sums){});
  }
};

/// activation(gate) * up.
template <class Element>
struct Gated {
  using Result = float;
  using Stored = Formats<Element>;
  static constexpr int kProducts = 2;
  static constexpr bool kReadsScales = false;

  explicit Gated(const Operands& /*operands*/) {}

  template <class Fragment>
  MYGEMM_DEVICE auto operator()(const Fragment& fragment) const {
    auto gates = fragment.sums[0];
    fragment.keep(0, gates);
    fragment.keep(1, fragment.sums[1]);
    activate(fragment.activation(), gates);
    return each([](float gate, float up) { return ::fmaf(gate, up, 0); }, gates, fragment.sums[1]);
  }
};

}  // namespace mygemm
