// gated_linear and a product. Where a gradient is recorded, the product's node reaches past the
// hidden values to their factors, so the hidden values are not saved.
#include <string>

#include "binding/autocast.h"
#include "binding/backward.h"
#include "binding/checks.h"
#include "binding/derivatives.h"
#include "binding/factors.h"
#include "binding/linear.h"
#include "mygemm/operators.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

constexpr const char* kGatedMlp = "gated_mlp";

void check_mlp(const Tensor& x, const Tensor& gate, const Tensor& up, const Tensor& down) {
  check_dense(kGatedMlp, x, "x");
  check_like_x(kGatedMlp, gate, "gate", x);
  check_like_x(kGatedMlp, up, "up", x);
  check_like_x(kGatedMlp, down, "down", x);
  TORCH_CHECK(
      x.dim() > 0 && gate.dim() == 2 && up.dim() == 2 && down.dim() == 2 &&
          holds(x.sym_size(-1).sym_eq(gate.sym_size(1)) & x.sym_size(-1).sym_eq(up.sym_size(1)) &
                gate.sym_size(0).sym_eq(up.sym_size(0)) &
                gate.sym_size(0).sym_eq(down.sym_size(1))),
      "mygemm::gated_mlp: x must be (..., H), gate and up both (I, H), and down (N, I), but their "
      "shapes are ",
      x.sym_sizes(), ", ", gate.sym_sizes(), ", ", up.sym_sizes(), " and ", down.sym_sizes());
}

Tensor decompose_mlp(const Tensor& x, const Tensor& gate, const Tensor& up, const Tensor& down,
                     std::string_view activation) {
  check_mlp(x, gate, up, down);
  const Tensor hidden = dispatch(
      gated_call(as_matrix(x), gate.t(), up.t(), activation_of(kGatedMlp, activation), {}));
  return with_rows_of(x, dispatch({Operator::mm, hidden, down.t(), {}}));
}

/// From the result's gradient, those of the factors and of `down`.
variable_list down_gradients(const Tensor& grad, Wanted wanted, const Tensor& factors,
                             const Tensor& down, const std::string& activation) {
  const auto [grad_factors, hidden] =
      dispatch_backward_through_gate(grad, down, factors, activation);
  if (!wanted[1]) return {grad_factors, Tensor()};
  return {grad_factors, dispatch({Operator::mm, grad.t(), hidden, {}})};
}

Tensor mlp_with_autograd(const Tensor& x, const Tensor& gate, const Tensor& up, const Tensor& down,
                         std::string_view activation) {
  // If `down` alone trains, the hidden values are all that it needs, and half as large.
  if (!autograd::compute_requires_grad(x, gate, up) || has_tangent(x, gate, up, down)) {
    return decompose_mlp(x, gate, up, down, activation);
  }
  check_mlp(x, gate, up, down);
  const Tensor rows = as_matrix(x);
  const Tensor gate_t = gate.t();
  const Tensor up_t = up.t();
  const Call call = gated_call(rows, gate_t, up_t, activation_of(kGatedMlp, activation), {});
  const TwoTensors kept = below_autograd([&] { return dispatch_and_keep(call); });
  const Tensor& factors = std::get<1>(kept);
  record_factors(call, factors);

  // Activation checkpointing stops its recomputation at the last tensor saved, before the product.
  const auto node = make_node<Backward<down_gradients>>("MygemmGatedMlpBackward", factors, down);
  node->save(factors, down, std::string(activation));
  const Tensor result = below_autograd([&] {
    return dispatch({Operator::mm, std::get<0>(kept), down.t(), {}});
  });
  autograd::set_history(result, node);
  CreationHooks<HeldNode>::fire(node);
  return with_rows_of(x, result);
}

template <c10::DeviceType kDevice>
Tensor mlp_with_autocast(const Tensor& x, const Tensor& gate, const Tensor& up, const Tensor& down,
                         std::string_view activation) {
  const Autocast cast(kDevice);
  return mygemm::gated_mlp(cast(x), cast(gate), cast(up), cast(down), activation);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  using Key = c10::DispatchKey;
  define(library,
         "gated_mlp(Tensor x, Tensor gate, Tensor up, Tensor down, *, str activation='silu') -> "
         "Tensor");
  library.impl(kGatedMlp, Key::CompositeImplicitAutograd, TORCH_FN(decompose_mlp));
  library.impl(kGatedMlp, Key::FuncTorchBatched, TORCH_FN(decompose_mlp));
  // The composite kernel would take precedence over one for the alias Autograd.
  for (const Key key : {Key::AutogradCPU, Key::AutogradCUDA, Key::AutogradMeta}) {
    library.impl(kGatedMlp, key, TORCH_FN(mlp_with_autograd));
  }
  library.impl(kGatedMlp, Key::AutocastCPU, TORCH_FN(mlp_with_autocast<at::kCPU>));
  library.impl(kGatedMlp, Key::AutocastCUDA, TORCH_FN(mlp_with_autocast<at::kCUDA>));
}

}  // namespace mygemm::binding
