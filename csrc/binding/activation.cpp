#include "binding/activation.h"

#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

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
  if (!name) return Activation::none;
  if (const std::optional<Activation> activation = find_activation(*name)) return *activation;
  C10_THROW_ERROR(
      ValueError,
      c10::str("mygemm::", name_of(op), ": unknown activation '", *name, "'; the choices are ",
               op == Operator::linear ? "None, " : "", "'relu', 'gelu', 'gelu_tanh' and 'silu'"));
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

}  // namespace mygemm::binding
