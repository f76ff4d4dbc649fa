// The steps of training through an activation or a gate, below the dispatcher.
//
// The factors are the sums to which the activation is applied: (M, N) for a linear layer, and
// (M, 2N) with the gate's columns first for a gated one. They are contiguous, as is every result.
// Other arguments may have any strides, and any size may be 0.
#pragma once

#include <utility>

#include "binding/call.h"

namespace mygemm::binding {

/// The result and the factors, of a checked call of Operator::linear or gated_linear.
std::pair<at::Tensor, at::Tensor> multiply_and_keep(const Call& call);

/// The gradient of gated factors, computed in float32 or float64 and rounded once.
at::Tensor gate_backward(const at::Tensor& grad_hidden, const at::Tensor& factors,
                         Activation activation);

/// The same for grad_hidden = grad @ down, of (M, H) and (H, N), and the hidden values (M, N).
std::pair<at::Tensor, at::Tensor> backward_through_gate(const at::Tensor& grad,
                                                        const at::Tensor& down,
                                                        const at::Tensor& factors,
                                                        Activation activation);

}  // namespace mygemm::binding
