// Each step in PyTorch's operations and our products, for any device and dtype.
#include "binding/mlp_steps.h"

#include "binding/activation.h"
#include "binding/backend.h"
#include "binding/expert_steps.h"
#include "binding/gate.h"

namespace mygemm::binding {

using at::Tensor;

std::pair<Tensor, Tensor> multiply_and_keep(const Call& call) {
  if (!call.is_gated()) {
    const Tensor factors = multiply(call.without_activation());
    return {activate(factors, call.activation), factors};
  }
  const std::int64_t width = call.b.size(1);
  const Tensor factors = call.a.new_empty({call.a.size(0), 2 * width});
  multiply(call.without_activation(), factors.narrow(1, 0, width));
  multiply(call.up_factor(), factors.narrow(1, width, width));
  return {apply_gate(factors, plain_gate(call.activation)), factors};
}

Tensor gate_backward(const Tensor& grad_hidden, const Tensor& factors, Activation activation) {
  return GateTerms(factors, plain_gate(activation)).backward(grad_hidden).flatten(1);
}

std::pair<Tensor, Tensor> backward_through_gate(const Tensor& grad, const Tensor& down,
                                                const Tensor& factors, Activation activation) {
  const Tensor grad_factors =
      gate_backward(multiply({Operator::mm, grad, down, {}}), factors, activation);
  return {grad_factors, apply_gate(factors, plain_gate(activation))};
}

}  // namespace mygemm::binding
