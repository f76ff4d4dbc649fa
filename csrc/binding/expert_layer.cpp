// The intermediates have top_k rows for each token, so each is freed after its last use.
#include "binding/expert_layer.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/constant_pad_nd.h>

#include <utility>

#include "binding/derivatives.h"
#include "binding/fp8_experts.h"
#include "mygemm/operators.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

/// (E, H): the weighted sum of the gradients of each expert's tokens.
Tensor down_bias_gradient(const Tensor& grad, const Tensor& weights, const Sorted& sorted) {
  // One column would do. It is repeated to fill a vector, for the kernels that need alignment.
  const Tensor columns = weights_by_place(weights, sorted)
                             .to(grad.scalar_type())
                             .repeat({1, kVectorBytes / grad.element_size()});
  return gathered_weight_gradient(grad, sorted, columns, /*column_major=*/true)
      .select(2, 0)
      .clone(at::MemoryFormat::Contiguous);
}

/// (T, top_k): what the bias adds to the gradient of the router's weights, <grad, down_bias>.
Tensor weights_gradient_from_bias(const Tensor& grad, const Tensor& down_bias,
                                  const Tensor& index) {
  const Tensor dots = mygemm::mm(grad, down_bias.t(), at::toOpMathType(grad.scalar_type()));
  // A last column of zeros serves the indices that are out of range.
  return at::constant_pad_nd(dots, {0, 1})
      .gather(1, expert_or_past_last(index, down_bias.size(0)).to(at::kLong));
}

// The layer's products are in these three, which fp8_experts.h has too.

/// Each slot's result (S, H), not yet weighted, and the factors if `keep`.
std::pair<Tensor, Tensor> expert_rows(const ExpertCall& call, const Sorted& sorted, bool keep) {
  const auto [hidden, factors] =
      gated_product(call.x, sorted, call.gate_up, call.gate_up_bias, call.gate, keep);
  return {mygemm::grouped_mm(hidden, call.down.mT(), sorted.offsets, optional_of(call.down_bias)),
          factors};
}

/// Also sets down's gradient, if it is wanted.
GateGradients through_down(const ExpertBackwardCall& call, const Tensor& grad,
                           ExpertGradients& gradients) {
  const Sorted& sorted = call.sorted;
  GateGradients through =
      needs_grad_hidden(call.wanted)
          ? backward_through_gate(grad, call.down, call.factors, call.weights, sorted, call.gate)
          : gate_backward(call.zero_grad_hidden(), call.factors, call.weights, sorted, call.gate);
  if (call.wanted[kDown]) {
    gradients[kDown] =
        gathered_weight_gradient(grad, sorted, through.weighted_hidden, call.column_major_down);
  }
  return through;
}

/// Sets the gradients of x and gate_up, if they are wanted.
void through_gate_up(const ExpertBackwardCall& call, const Tensor& grad_factors,
                     ExpertGradients& gradients) {
  const Sorted& sorted = call.sorted;
  if (call.wanted[kX]) {
    gradients[kX] =
        combine(mygemm::grouped_mm(grad_factors, call.gate_up, sorted.offsets), sorted, kNoTensor);
  }
  if (call.wanted[kGateUp]) {
    gradients[kGateUp] =
        gathered_weight_gradient(call.x, sorted, grad_factors, !call.column_major_gate_up).mT();
  }
}

}  // namespace

ExpertResult expert_forward(const ExpertCall& call, bool keep) {
  Sorted sorted = sort_by_expert(call.index, call.gate_up.size(0));
  auto [rows, factors] = (call.fp8 ? fp8_experts::expert_rows : expert_rows)(call, sorted, keep);
  Tensor y = combine(rows, sorted, call.weights);
  return {std::move(y), std::move(factors), std::move(sorted)};
}

ExpertGradients expert_backward(const ExpertBackwardCall& call) {
  const Sorted& sorted = call.sorted;
  const ExpertMask& wanted = call.wanted;
  const bool fp8 = call.fp8_dtype.has_value();
  // A sum's gradient has strides of 0. One small copy lets every product gather whole rows.
  const Tensor grad = call.grad.contiguous();

  ExpertGradients gradients;
  if (wanted[kDownBias]) gradients[kDownBias] = down_bias_gradient(grad, call.weights, sorted);
  if (!needs_grad_hidden(wanted) && !wanted[kDown]) return gradients;

  auto [grad_factors, weighted_hidden, grad_weights] =
      (fp8 ? fp8_experts::through_down : through_down)(call, grad, gradients);
  weighted_hidden.reset();
  if (wanted[kWeights]) {
    if (call.down_bias.defined()) {
      grad_weights.add_(weights_gradient_from_bias(grad, call.down_bias, call.index));
    }
    gradients[kWeights] = grad_weights.to(call.weights.scalar_type());
  }
  (fp8 ? fp8_experts::through_gate_up : through_gate_up)(call, grad_factors, gradients);
  if (wanted[kGateUpBias]) {
    gradients[kGateUpBias] = gradient_of_group_bias(grad_factors, sorted.offsets, /*cuts_n=*/false);
  }
  return gradients;
}

}  // namespace mygemm::binding
