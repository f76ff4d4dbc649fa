#include "binding/activation.h"

#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>
#include <ATen/ops/threshold_backward.h>

#include "binding/derivatives.h"

namespace mygemm::binding {

std::string_view activation_name(Activation activation) {
  constexpr std::string_view kNames[] = {"none", "relu", "gelu", "gelu_tanh", "silu"};
  return kNames[static_cast<int>(activation)];
}

std::optional<Activation> find_activation(std::string_view name) {
  for (const Activation activation :
       {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    if (name == activation_name(activation)) return activation;
  }
  return std::nullopt;
}

Activation activation_of(Operator op, OptionalName name) {
  return name ? activation_of(name_of(op), *name) : Activation::none;
}

Activation activation_of(const char* op, std::string_view name) {
  if (const std::optional<Activation> activation = find_activation(name)) return *activation;
  const bool takes_none = std::string_view(op) == name_of(Operator::linear);
  C10_THROW_ERROR(ValueError,
                  c10::str("mygemm::", op, ": unknown activation '", name, "'; the choices are ",
                           takes_none ? "None, " : "", "'relu', 'gelu', 'gelu_tanh' and 'silu'"));
}

at::Tensor activate(const at::Tensor& tensor, Activation activation) {
  // clang-format off
  switch (activation) {
    case Activation::relu:      return tensor.relu();
    case Activation::gelu:      return at::gelu(tensor);
    case Activation::gelu_tanh: return at::gelu(tensor, "tanh");
    case Activation::silu:      return at::silu(tensor);
    default:                    return tensor;
  }
  // clang-format on
}

at::Tensor activation_backward(const at::Tensor& grad, const at::Tensor& input,
                               Activation activation) {
  // silu_backward has no derivative. Under vmap, a tensor does not show whether it needs one.
  if (activation == Activation::silu && (c10::GradMode::is_enabled() || has_tangent(grad, input))) {
    const at::Tensor sigmoid = input.sigmoid();
    return grad.mul(sigmoid).mul(input.sub(input.mul(sigmoid)).add(1));
  }
  // clang-format off
  switch (activation) {
    case Activation::relu:      return at::threshold_backward(grad, input, 0);
    case Activation::gelu:      return at::gelu_backward(grad, input);
    case Activation::gelu_tanh: return at::gelu_backward(grad, input, "tanh");
    case Activation::silu:      return at::silu_backward(grad, input);
    default:                    return grad;
  }
  // clang-format on
}

}  // namespace mygemm::binding
