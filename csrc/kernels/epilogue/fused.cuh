// The functors of a training step, which put out more than D. Beside what functors.cuh lists, their
// fragment has
//   factor(i)          the gate's or up's values, as the forward pass has kept them,
//   row_values()       a RowPair,
//   spread(pair)       each output's value of its row,
//   masked(v, filler)  with `filler` outside D and, if there are targets, in their columns,
//   row_maxima(v)      a RowPair, over the whole patch,
//   report(i, pair), report_sum(i, v)   which store value i of each row's patch.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/passes.h"
#include "kernels/epilogue/functors.cuh"

namespace mygemm {

/// A fragment lies in two rows. This has a value for each.
using RowPair = Vector<float, 2>;

template <class Element>
struct Fused {
  using Result = float;
  using Stored = Formats<Element>;
  static constexpr int kProducts = 1;
  static constexpr bool kReadsScales = false;

  const Element* factors;
  const float* row_values;
  const std::int64_t* targets;
  float* patch_values;

  explicit Fused(const Operands& operands)
      : factors(static_cast<const Element*>(operands.forward_factors)),
        row_values(operands.row_values),
        targets(operands.targets),
        patch_values(operands.patch_values) {}

  /// With Linear's bits.
  template <class Fragment>
  static MYGEMM_DEVICE auto with_bias(const Fragment& fragment) {
    return each([](float sum, float c) { return sum + c; }, fragment.sums[0],
                fragment.has_c() ? fragment.c() : typename Fragment::Results{});
  }
};

/// activation(sum + c), and its argument.
template <class Element>
struct Activated : Fused<Element> {
  using Fused<Element>::Fused;

  template <class Fragment>
  MYGEMM_DEVICE auto operator()(const Fragment& fragment) const {
    auto results = this->with_bias(fragment);
    fragment.keep(0, results);
    activate(fragment.activation(), results);
    return results;
  }
};

/// Its results are stored as e4m3, with a scale for each row of the tile.
struct GatedToFp8 : Gated<__nv_bfloat16> {
  float* scales;

  explicit GatedToFp8(const Operands& operands) : Gated(operands), scales(operands.scale_d) {}
};

/// See EpilogueKind::gate_backward.
template <class Element>
struct GateBackward : Fused<Element> {
  using Fused<Element>::Fused;

  template <class Fragment>
  MYGEMM_DEVICE auto operator()(const Fragment& fragment) const {
    const auto times = [](auto... vectors) {
      return each([](auto... values) { return (values * ...); }, vectors...);
    };
    auto gates = fragment.factor(0);
    const auto ups = fragment.factor(1);
    const auto slopes = activate(fragment.activation(), gates);
    auto grads = fragment.sums[0];
    auto hidden = times(gates, ups);
    if constexpr (Fragment::kIsGrouped) {
      fragment.report_sum(0, fragment.masked(times(grads, hidden), 0));
      const auto weights = fragment.spread(fragment.row_values());
      grads = times(grads, weights);
      hidden = times(hidden, weights);
    }
    fragment.keep(0, times(grads, ups, slopes));
    fragment.keep(1, times(grads, gates));
    return hidden;
  }
};

/// See EpilogueKind::exponential. bfloat16 has float32's range, so the terms can be stored before
/// the row's largest logit is known. That spares the softmax a pass over them.
struct Exponential : Fused<__nv_bfloat16> {
  using Fused::Fused;

  /// Terms stay below 2^58, which leaves room to sum them and to divide by their sum.
  static constexpr float kHeadroom = 40;

  template <class Fragment>
  MYGEMM_DEVICE auto operator()(const Fragment& fragment) const {
    const auto logits =
        fragment.masked(fragment.has_c() ? with_bias(fragment) : fragment.sums[0], -INFINITY);
    const RowPair origins = each(
        [](float largest, float usual) {
          return largest - usual > kHeadroom ? largest : ::fmaxf(usual, kLowestOrigin);
        },
        fragment.row_maxima(logits), fragment.row_values());
    const auto terms = each(
        [](float logit, float origin) { return ptx::approximate_exp2((logit - origin) * kLog2E); },
        logits, fragment.spread(origins));
    fragment.report(0, origins);
    fragment.report_sum(1, terms);
    return terms;
  }
};

}  // namespace mygemm
