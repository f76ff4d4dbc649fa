// The private operators for training through an activation or a gate. A compiler sees these, and
// nothing inside.
//
// Here gated factors are (M, 2, N), the memory of the steps' (M, 2N), so that a DTensor can be
// sharded along N.
#pragma once

#include <string_view>
#include <tuple>

#include "binding/operators.h"

namespace mygemm::binding {

using TwoTensors = std::tuple<at::Tensor, at::Tensor>;

/// The result and the factors of a call of Operator::linear or gated_linear. Both can be
/// differentiated. Like `dispatch` and `redispatch` otherwise.
TwoTensors dispatch_and_keep(const Call& call);
TwoTensors redispatch_and_keep(c10::DispatchKeySet keys, const Call& call);

/// Gives the history of their products to factors that were made below autograd.
void record_factors(const Call& call, const at::Tensor& factors);

/// The result and the factors, from separate operators.
TwoTensors run_unfused_and_keep(const Call& call);

/// The steps of mlp_steps.h with these names.
at::Tensor dispatch_gate_backward(const at::Tensor& grad_hidden, const at::Tensor& factors,
                                  std::string_view activation);
TwoTensors dispatch_backward_through_gate(const at::Tensor& grad, const at::Tensor& down,
                                          const at::Tensor& factors, std::string_view activation);

/// (2, N, K): the gradients of both weights as one product, of the factors' and x (M, K).
at::Tensor dispatch_gated_weight_gradients(const at::Tensor& grad_factors, const at::Tensor& x,
                                           OptionalName precision);

template <auto kLayer>
void implement_keeping_operators(torch::Library& library) {
  library.impl("_mm_activation_forward", TORCH_FN(detail::enter_with_activation<kLayer>));
  library.impl("_gated_mm_forward", TORCH_FN(detail::enter_gated<kLayer>));
}

}  // namespace mygemm::binding
