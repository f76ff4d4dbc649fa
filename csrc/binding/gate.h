// A gate and its derivative in PyTorch's operations, for any device and dtype.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/passes.h"

namespace mygemm::binding {

/// activation(gate) * up, with the gates in the first half.
inline Gate plain_gate(Activation activation) { return {activation, false, std::nullopt}; }

/// For the kernels, of contiguous factors (M, 2N). `hidden` may be undefined.
GateStep gate_step(const Gate& gate, const at::Tensor& factors, const at::Tensor& hidden);

/// Computes in float32, or in float64 for factors of that dtype. Unless the gate has a limit, the
/// results can be differentiated.
class GateTerms {
 public:
  /// The factors are (M, 2N), or (M, 2, N) with the gates first.
  GateTerms(const at::Tensor& factors, const Gate& gate);

  /// (M, N), not yet rounded.
  at::Tensor hidden() const { return left_.mul(right_); }

  /// The factors' gradient, rounded once: (M, 2, N), or (M, N, 2) if they are interleaved.
  at::Tensor backward(const at::Tensor& grad_hidden) const;

 private:
  Gate gate_;
  at::ScalarType dtype_;
  at::Tensor gates_;
  at::Tensor ups_;
  at::Tensor left_;   ///< What the gates give to the hidden values.
  at::Tensor right_;  ///< What the ups give.
};

}  // namespace mygemm::binding
