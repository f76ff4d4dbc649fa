#include "binding/linear.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_unsafe_view.h>

#include "binding/activation.h"
#include "binding/autocast.h"
#include "binding/checks.h"
#include "binding/operators.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

void check_layer(const Tensor& x, const Tensor& weight) {
  check_dense("linear", x, "x");
  check_dense("linear", weight, "weight");
  TORCH_CHECK(x.dim() > 0 && (weight.dim() == 1 || weight.dim() == 2) &&
                  holds(x.sym_size(-1).sym_eq(weight.sym_size(-1))),
              "mygemm::linear: x must be (..., K) and weight (N, K) or (K), but x has shape ",
              x.sym_sizes(), " and weight has shape ", weight.sym_sizes());
}

Tensor decompose_linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        OptionalName activation_name, DtypeCode out_dtype, OptionalName precision,
                        OptionalName kernel) {
  check_layer(x, weight);
  const Activation activation = activation_of(Operator::linear, activation_name);
  c10::SymDimVector sizes(x.sym_sizes().begin(), x.sym_sizes().end() - 1);
  if (weight.dim() == 2) sizes.push_back(weight.sym_size(0));
  const bool is_flat = x.dim() == 2 && weight.dim() == 2;

  Tensor c = bias.value_or(Tensor());
  if (c.defined() && weight.dim() == 1) {
    c = as_matrix(c.expand_symint(sizes).unsqueeze(-1));
  } else if (c.defined() && c.dim() > 1 && !is_flat) {
    c = as_matrix(c.expand_symint(sizes));
  }
  const Operator op =
      activation == Activation::none ? operator_for(2, c.defined()) : Operator::linear;
  const Tensor result =
      dispatch({op, as_matrix(x), weight.dim() == 2 ? weight.t() : weight.unsqueeze(1),
                keywords_of(out_dtype, precision, kernel), c, kUnit, kUnit, activation});
  if (is_flat) return result;
  // A fused relu keeps its result for the backward pass, which must notice a later write to it.
  return activation == Activation::relu ? result.view_symint(sizes)
                                        : at::_unsafe_view_symint(result, sizes);
}

/// The product would cast too, but autocast remembers its cast of a weight, not of a view of one.
template <c10::DeviceType kDevice>
Tensor decompose_linear_with_autocast(const Tensor& x, const Tensor& weight,
                                      const std::optional<Tensor>& bias, OptionalName activation,
                                      DtypeCode out_dtype, OptionalName precision,
                                      OptionalName kernel) {
  const Autocast cast(kDevice);
  const Keywords keywords = keywords_of(out_dtype, precision, kernel);
  return linear(cast(x), cast(weight), bias ? cast.addend(*bias, keywords.out_dtype) : bias,
                activation, keywords);
}

void check_gated_layer(const Tensor& x, const Tensor& gate, const Tensor& up) {
  check_dense("gated_linear", x, "x");
  check_dense("gated_linear", gate, "gate");
  check_dense("gated_linear", up, "up");
  TORCH_CHECK(
      x.dim() > 0 && gate.dim() == 2 && up.dim() == 2 &&
          holds(x.sym_size(-1).sym_eq(gate.sym_size(1)) & x.sym_size(-1).sym_eq(up.sym_size(1)) &
                gate.sym_size(0).sym_eq(up.sym_size(0))),
      "mygemm::gated_linear: x must be (..., K), and gate and up both (N, K), but their shapes "
      "are ",
      x.sym_sizes(), ", ", gate.sym_sizes(), " and ", up.sym_sizes());
  TORCH_CHECK(x.is_floating_point() && x.element_size() > 1 && gate.dtype() == x.dtype() &&
                  up.dtype() == x.dtype(),
              "mygemm::gated_linear: x, gate and up must share one of float16, bfloat16, float32 "
              "and float64, but are ",
              spelled(x.scalar_type()), ", ", spelled(gate.scalar_type()), " and ",
              spelled(up.scalar_type()));
}

Tensor decompose_gated_linear(const Tensor& x, const Tensor& gate, const Tensor& up,
                              std::string_view activation, OptionalName precision,
                              OptionalName kernel) {
  check_gated_layer(x, gate, up);
  return with_rows_of(x, dispatch(gated_call(as_matrix(x), gate.t(), up.t(),
                                             activation_of(Operator::gated_linear, activation),
                                             {{}, precision, kernel})));
}

template <c10::DeviceType kDevice>
Tensor decompose_gated_linear_with_autocast(const Tensor& x, const Tensor& gate, const Tensor& up,
                                            std::string_view activation, OptionalName precision,
                                            OptionalName kernel) {
  const Autocast cast(kDevice);
  return gated_linear(cast(x), cast(gate), cast(up), activation, precision, kernel);
}

/// vmap may turn the product into a batched one, which has no fused form.
Tensor run_with_vmap(c10::DispatchKeySet /*keys*/, const Call& call) { return run_unfused(call); }

}  // namespace

Tensor as_matrix(const Tensor& tensor) {
  if (tensor.dim() == 2) return tensor;
  const c10::SymIntArrayRef sizes = tensor.sym_sizes();
  c10::SymInt rows = 1;
  for (const c10::SymInt& size : sizes.slice(0, sizes.size() - 1)) rows *= size;
  return tensor.reshape_symint({rows, sizes.back()});
}

Tensor with_rows_of(const Tensor& x, const Tensor& matrix) {
  if (x.dim() == 2) return matrix;
  c10::SymDimVector sizes(x.sym_sizes().begin(), x.sym_sizes().end());
  sizes.back() = matrix.sym_size(1);
  return at::_unsafe_view_symint(matrix, sizes);
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              std::optional<std::string_view> activation, const Keywords& keywords) {
  static const auto handle = find_operator<decltype(decompose_linear)>("linear");
  return handle.call(x, weight, bias, activation, code_of(keywords.out_dtype), keywords.precision,
                     keywords.kernel);
}

Tensor gated_linear(const Tensor& x, const Tensor& gate, const Tensor& up,
                    std::string_view activation, OptionalName precision, OptionalName kernel) {
  static const auto handle = find_operator<decltype(decompose_gated_linear)>("gated_linear");
  return handle.call(x, gate, up, activation, precision, kernel);
}

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  using Key = c10::DispatchKey;
  define_operator(library,
                  "linear(Tensor x, Tensor weight, Tensor? bias=None, *, str? activation=None, ");
  library.impl("linear", Key::CompositeImplicitAutograd, TORCH_FN(decompose_linear));
  library.impl("linear", Key::FuncTorchBatched, TORCH_FN(decompose_linear));
  library.impl("linear", Key::AutocastCPU, TORCH_FN(decompose_linear_with_autocast<at::kCPU>));
  library.impl("linear", Key::AutocastCUDA, TORCH_FN(decompose_linear_with_autocast<at::kCUDA>));

  define(library,
         "gated_linear(Tensor x, Tensor gate, Tensor up, *, str activation='silu', "
         "str? precision=None, str? kernel=None) -> Tensor");
  library.impl("gated_linear", Key::CompositeImplicitAutograd, TORCH_FN(decompose_gated_linear));
  library.impl("gated_linear", Key::FuncTorchBatched, TORCH_FN(decompose_gated_linear));
  library.impl("gated_linear", Key::AutocastCPU,
               TORCH_FN(decompose_gated_linear_with_autocast<at::kCPU>));
  library.impl("gated_linear", Key::AutocastCUDA,
               TORCH_FN(decompose_gated_linear_with_autocast<at::kCUDA>));
}

TORCH_LIBRARY_IMPL(mygemm, FuncTorchBatched, library) {
  implement_fused_operators<run_with_vmap>(library);
}

}  // namespace mygemm::binding
