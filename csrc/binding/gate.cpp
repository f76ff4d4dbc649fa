#include "binding/gate.h"

#include <ATen/ops/silu_backward.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include "binding/activation.h"
#include "binding/describe.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

/// The gates (0) or the ups (1).
Tensor half_of(const Tensor& factors, const Gate& gate, int which) {
  if (factors.dim() == 3) return factors.select(1, which);
  if (gate.interleaved) return factors.slice(1, which, {}, 2);
  const std::int64_t width = factors.size(1) / 2;
  return factors.narrow(1, which * width, width);
}

// A hidden value is gate_term(gates) * up_term(ups).

Tensor gate_term(const Tensor& gates, const Gate& gate) {
  if (!gate.limit) return activate(gates, gate.activation);
  const Tensor clamped = gates.clamp_max(*gate.limit);
  return clamped.mul(gate.alpha).sigmoid_().mul_(clamped);
}

Tensor up_term(const Tensor& ups, const Gate& gate) {
  return gate.limit ? ups.clamp(-*gate.limit, *gate.limit).add_(1) : ups;
}

Tensor gate_term_backward(const Tensor& grad, const Tensor& gates, const Gate& gate) {
  // g * sigmoid(alpha * g) is silu(alpha * g) / alpha. The limit itself is inside.
  if (gate.limit) {
    return at::where(gates.le(*gate.limit), at::silu_backward(grad, gates.mul(gate.alpha)), 0);
  }
  return activation_backward(grad, gates, gate.activation);
}

Tensor up_term_backward(const Tensor& grad, const Tensor& ups, const Gate& gate) {
  return gate.limit ? at::where(ups.abs().le(*gate.limit), grad, 0) : grad;
}

}  // namespace

GateStep gate_step(const Gate& gate, const Tensor& factors, const Tensor& hidden) {
  return {gate,
          operand_matrix(factors).dtype,
          static_cast<int>(factors.size(0)),
          static_cast<int>(factors.size(1) / 2),
          factors.const_data_ptr(),
          hidden.defined() ? hidden.mutable_data_ptr() : nullptr};
}

GateTerms::GateTerms(const Tensor& factors, const Gate& gate)
    : gate_(gate),
      dtype_(factors.scalar_type()),
      gates_(widened(half_of(factors, gate, 0))),
      ups_(widened(half_of(factors, gate, 1))),
      left_(gate_term(gates_, gate)),
      right_(up_term(ups_, gate)) {}

Tensor GateTerms::backward(const Tensor& grad_hidden) const {
  return at::stack({gate_term_backward(grad_hidden.mul(right_), gates_, gate_).to(dtype_),
                    up_term_backward(grad_hidden.mul(left_), ups_, gate_).to(dtype_)},
                   gate_.interleaved ? 2 : 1);
}

}  // namespace mygemm::binding
