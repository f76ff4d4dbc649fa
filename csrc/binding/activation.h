// The activations by name, and as PyTorch computes them where they are not fused.
#pragma once

#include <optional>
#include <string_view>

#include "binding/call.h"

namespace mygemm::binding {

std::optional<Activation> find_activation(std::string_view name);

/// Raises a ValueError, listing the choices, for an unknown name.
Activation activation_of(Operator op, OptionalName name);
Activation activation_of(const char* op, std::string_view name);

/// Of any activation but `none`.
std::string_view activation_name(Activation activation);

/// The kernels apply an activation to float32 sums only.
inline bool can_fuse_activation(const Call& call) {
  return call.out_dtype() == at::kFloat || at::isReducedFloatingType(call.out_dtype());
}

/// They gate 16-bit products only.
inline bool can_fuse_gate(const Call& call) { return at::isReducedFloatingType(call.out_dtype()); }

/// Through the dispatcher, so it can be differentiated.
at::Tensor activate(const at::Tensor& tensor, Activation activation);

/// The gradient of activate's input. It can be differentiated too.
at::Tensor activation_backward(const at::Tensor& grad, const at::Tensor& input,
                               Activation activation);

}  // namespace mygemm::binding
