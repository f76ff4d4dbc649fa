// Each step is one launch where the Hopper kernel has its epilogue. Otherwise the gate is a pass of
// its own, or made of PyTorch's operations.
#include "binding/mlp_steps.h"

#include "binding/activation.h"
#include "binding/backend.h"
#include "binding/describe.h"
#include "binding/expert_steps.h"
#include "binding/fused_product.h"
#include "binding/gate.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

bool may_fuse(const Call& call) { return has_kernels(call.a) && !call.keywords.kernel; }

/// `hidden` may be undefined.
Tensor run_gate_backward(const Tensor& grad_hidden, const Tensor& factors, Activation activation,
                         const Tensor& hidden) {
  const Tensor grads = grad_hidden.contiguous().resolve_neg();
  Tensor grad_factors = factors.new_empty(factors.sizes());
  run_pass(factors.device(), GateBackwardStep{gate_step(plain_gate(activation), factors, hidden),
                                              grads.const_data_ptr(),
                                              {},
                                              nullptr,
                                              nullptr,
                                              grad_factors.mutable_data_ptr(),
                                              nullptr});
  return grad_factors;
}

}  // namespace

std::pair<Tensor, Tensor> multiply_and_keep(const Call& call) {
  if (may_fuse(call) && (!call.is_gated() || weights_lie_alike(call))) {
    FusedProduct product = FusedProduct::of(call);
    product.problem.keeps_factors = true;
    if (product.should_run()) {
      const Tensor factors = product.keep_factors(call.is_gated() ? 2 : 1);
      return {product.run(name_of(call.op)), factors};
    }
  }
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
  if (has_kernels(factors)) return run_gate_backward(grad_hidden, factors, activation, kNoTensor);
  return GateTerms(factors, plain_gate(activation)).backward(grad_hidden).flatten(1);
}

std::pair<Tensor, Tensor> backward_through_gate(const Tensor& grad, const Tensor& down,
                                                const Tensor& factors, Activation activation) {
  // A sum's gradient has strides of 0.
  const Tensor rows = has_kernels(grad) ? with_aligned_rows(grad) : grad;
  const Call call{Operator::mm, rows, down, {}};
  if (may_fuse(call)) {
    FusedProduct product = FusedProduct::of(call);
    if (product.differentiate_gate(factors, activation) && product.should_run()) {
      const Tensor grad_factors = product.keep_factors(2);
      return {grad_factors, product.run("gated_mlp")};
    }
  }
  const Tensor grad_hidden = multiply(call);
  if (!has_kernels(factors)) {
    return {gate_backward(grad_hidden, factors, activation),
            apply_gate(factors, plain_gate(activation))};
  }
  // Each thread reads its values before it writes over them.
  return {run_gate_backward(grad_hidden, factors, activation, grad_hidden), grad_hidden};
}

}  // namespace mygemm::binding
