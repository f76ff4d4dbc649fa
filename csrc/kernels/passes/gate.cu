// The gate as a pass of its own, forward and backward, where no product's epilogue can do it.
//
// Forward, a thread owns a run of hidden values. Backward, a warp owns a row, since the gradient of
// the router's weight is a sum along it. The hidden values are worked out again from their factors,
// and so need not be kept.
#include <cmath>
#include <cstdint>

#include "kernels/common/launch_kernel.cuh"
#include "kernels/common/warp_scan.cuh"
#include "kernels/epilogue/activation.cuh"
#include "kernels/launch.h"
#include "kernels/passes/rows.cuh"
#include "ptx/dependent_launch.cuh"

namespace mygemm::passes {
namespace {

template <class Element>
struct Factors {
  Run<Element> gates;
  Run<Element> ups;
};

/// A hidden value is the product of two terms, one of each factor.
template <class Element>
struct Terms : Factors<Element> {
  Factors<Element> slopes;
};

/// A Gate and the shape of its rows, as the device reads them.
template <class Element>
struct Gating {
  static constexpr int kLength = kRunLength<Element>;

  Activation activation;
  bool interleaved;
  bool clamps;
  float limit;
  float alpha;
  int width;

  static Gating of(const GateStep& step) {
    const Gate& gate = step.gate;
    return {gate.activation,
            gate.interleaved,
            gate.limit.has_value(),
            static_cast<float>(gate.limit.value_or(0)),
            static_cast<float>(gate.alpha),
            step.width};
  }

  MYGEMM_DEVICE Run<Element> read_hidden(const void* hidden, std::int64_t row, int col) const {
    return read_run<float, kLength>(static_cast<const Element*>(hidden) + row * width + col, 1,
                                    width - col);
  }

  MYGEMM_DEVICE void write_hidden(void* hidden, std::int64_t row, int col,
                                  const Run<Element>& run) const {
    write_run(static_cast<Element*>(hidden) + row * width + col, 1, width - col, run);
  }

  MYGEMM_DEVICE Factors<Element> read_factors(const void* factors, std::int64_t row,
                                              int col) const {
    if (!interleaved)
      return {read_hidden(factors, 2 * row, col), read_hidden(factors, 2 * row + 1, col)};
    const auto pairs =
        read_run<float, 2 * kLength>(static_cast<const Element*>(factors) + 2 * (row * width + col),
                                     1, 2 * std::int64_t{width - col});
    Factors<Element> result;
#pragma unroll
    for (int i = 0; i < 2 * kLength; ++i)
      (i % 2 == 0 ? result.gates : result.ups)[i / 2] = pairs[i];
    return result;
  }

  MYGEMM_DEVICE void write_factors(void* factors, std::int64_t row, int col,
                                   const Factors<Element>& values) const {
    if (!interleaved) {
      write_hidden(factors, 2 * row, col, values.gates);
      return write_hidden(factors, 2 * row + 1, col, values.ups);
    }
    Vector<float, 2 * kLength> pairs;
#pragma unroll
    for (int i = 0; i < 2 * kLength; ++i)
      pairs[i] = (i % 2 == 0 ? values.gates : values.ups)[i / 2];
    write_run(static_cast<Element*>(factors) + 2 * (row * width + col), 1,
              2 * std::int64_t{width - col}, pairs);
  }

  MYGEMM_DEVICE Terms<Element> terms_of(const Factors<Element>& factors) const {
    Terms<Element> terms{factors, {{}, each([](float) { return 1.0F; }, factors.ups)}};
    if (!clamps) {
      terms.slopes.gates = activate(activation, terms.gates);
      return terms;
    }
    // The comparisons keep a NaN. The limit itself is inside.
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      const float gate = factors.gates[i] > limit ? limit : factors.gates[i];
      const float up = factors.ups[i];
      const float open = logistic(-kLog2E * alpha * gate);
      terms.gates[i] = gate * open;
      terms.ups[i] = (up > limit ? limit : up < -limit ? -limit : up) + 1;
      terms.slopes.gates[i] =
          factors.gates[i] <= limit ? open * ::fmaf(alpha * gate, 1 - open, 1) : 0;
      terms.slopes.ups[i] = ::fabsf(up) <= limit ? 1 : 0;
    }
    return terms;
  }
};

template <class Element, class Step>
struct Arguments {
  Gating<Element> gating;
  Step step;
};

template <class Element>
__global__ void __launch_bounds__(kThreads)
    gate_kernel(const __grid_constant__ Arguments<Element, GateStep> arguments) {
  const Gating<Element>& gating = arguments.gating;
  const GateStep& step = arguments.step;
  ptx::wait_for_previous_kernel();
  for_each_run<Element>(step.rows, step.width, [&](int row, int col) {
    const Terms<Element> terms = gating.terms_of(gating.read_factors(step.factors, row, col));
    gating.write_hidden(
        step.hidden, row, col,
        each([](float gate, float up) { return gate * up; }, terms.gates, terms.ups));
  });
}

template <class Element>
__global__ void __launch_bounds__(kThreads)
    gate_backward_kernel(const __grid_constant__ Arguments<Element, GateBackwardStep> arguments) {
  constexpr int kLength = kRunLength<Element>;
  const Gating<Element>& gating = arguments.gating;
  const GateBackwardStep& step = arguments.step;
  const auto row = static_cast<int>(blockIdx.x * (kThreads / kWarpSize) + threadIdx.x / kWarpSize);
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  ptx::wait_for_previous_kernel();
  if (row >= step.rows) return;
  const int slot = step.slots == nullptr ? row : step.slots[row];
  const float weight = weight_of(step.weights, slot);
  const bool has_expert = step.slots == nullptr || step.places[slot] >= 0;

  float dot = 0;
  for (int col = lane * kLength; col < step.width; col += kWarpSize * kLength) {
    if (!has_expert) {
      // No result depends on these rows, but a tile of the last group may load them.
      gating.write_hidden(step.hidden, row, col, {});
      gating.write_factors(step.grad_factors, row, col, {});
      continue;
    }
    const Run<Element> grads = gating.read_hidden(step.grad_hidden, row, col);
    Terms<Element> terms = gating.terms_of(gating.read_factors(step.factors, row, col));
    Run<Element> weighted;
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      const float hidden = terms.gates[i] * terms.ups[i];
      dot = ::fmaf(grads[i], hidden, dot);
      weighted[i] = weight * hidden;
      terms.slopes.gates[i] *= weight * grads[i] * terms.ups[i];
      terms.slopes.ups[i] *= weight * grads[i] * terms.gates[i];
    }
    if (step.hidden != nullptr) gating.write_hidden(step.hidden, row, col, weighted);
    gating.write_factors(step.grad_factors, row, col, terms.slopes);
  }
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    dot += __shfl_xor_sync(kAllLanes, dot, distance);
  }
  if (lane == 0 && step.slots != nullptr) step.grad_weights[slot] = dot;
}

}  // namespace

void launch(const GateStep& step, const Queue& queue) {
  dispatch_rows(step.dtype, [&](auto type) {
    using Element = decltype(type);
    launch_kernel<gate_kernel<Element>>(
        grid_of_runs<Element>(step.rows, step.width), queue,
        Arguments<Element, GateStep>{Gating<Element>::of(step), step});
  });
}

void launch(const GateBackwardStep& step, const Queue& queue) {
  dispatch_rows(step.dtype, [&](auto type) {
    using Element = decltype(type);
    launch_kernel<gate_backward_kernel<Element>>(
        {ceil_div(step.rows, kThreads / kWarpSize), kThreads}, queue,
        Arguments<Element, GateBackwardStep>{Gating<Element>::of(step), step});
  });
}

}  // namespace mygemm::passes
