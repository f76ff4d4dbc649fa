// One operator makes the factors and the result, but autograd records two nodes, as if the factors
// had come first. So derivatives of every order follow, and the factors are freed before the
// weights' gradients are made.
#include <string>

#include "binding/backward.h"
#include "binding/derivatives.h"
#include "binding/factors.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

/// From the result's gradient, that of the factors.
variable_list activation_gradients(const Tensor& grad, Wanted /*wanted*/, const Tensor& factors,
                                   const std::string& activation) {
  if (factors.dim() == 3) return {dispatch_gate_backward(grad, factors, activation)};
  return {activation_backward(grad, factors, activation_of(Operator::linear, activation))};
}

/// From the factors' gradient, those of a, b, and the bias or `up`.
variable_list factor_gradients(const Tensor& grad, Wanted wanted, const Tensor& a, const Tensor& b,
                               const Tensor& up, const std::optional<std::string>& precision,
                               bool column_major_a, bool column_major_b) {
  const ForwardRecord forward{kUnit, kUnit, precision, column_major_a, column_major_b};
  if (grad.dim() == 2) {
    return input_gradients(grad, a, b, kNoTensor, forward,
                           {wanted[kInputA], wanted[kInputB], wanted[kInputC]});
  }
  const Tensor gates = grad.select(1, 0);
  const Tensor ups = grad.select(1, 1);
  variable_list gradients(kInputCount);
  if (wanted[kInputA]) {
    const Keywords keywords{{}, precision, {}};
    gradients[kInputA] = dispatch(
        {Operator::addmm, ups, up.t(), keywords, dispatch({Operator::mm, gates, b.t(), keywords})});
  }
  if (wanted[kInputB] && wanted[kInputC] && column_major_b) {
    // Each half lies as its weight does, so it becomes that weight's .grad without a copy.
    const Tensor both = dispatch_gated_weight_gradients(grad, a, precision);
    gradients[kInputB] = both.select(0, 0).t();
    gradients[kInputC] = both.select(0, 1).t();
    return gradients;
  }
  for (const Input weight : {kInputB, kInputC}) {
    gradients[weight] = input_gradients(weight == kInputB ? gates : ups, a, kNoTensor, kNoTensor,
                                        forward, {false, wanted[weight], false})[kInputB];
  }
  return gradients;
}

void record_activation(Activation activation, const Tensor& factors, const Tensor& result) {
  const auto node = make_node<Backward<activation_gradients>>("MygemmActivationBackward", factors);
  node->save(factors, std::string(activation_name(activation)));
  autograd::set_history(result, node);
  CreationHooks<HeldNode>::fire(node);
}

TwoTensors keep_with_autograd(c10::DispatchKeySet keys, const Call& call) {
  if (has_tangent(call.a, call.b, call.c)) return run_unfused_and_keep(call);
  TwoTensors results = below_autograd(
      [&] { return redispatch_and_keep(keys & c10::after_ADInplaceOrView_keyset, call); });
  if (autograd::compute_requires_grad(call.a, call.b, call.c)) {
    const auto& [result, factors] = results;
    record_factors(call, factors);
    record_activation(call.activation, factors, result);
  }
  return results;
}

}  // namespace

void record_factors(const Call& call, const Tensor& factors) {
  const auto node =
      make_node<Backward<factor_gradients>>("MygemmFactorsBackward", call.a, call.b, call.c);
  // Each operand serves only the other's gradient, so a frozen weight keeps no activation alive.
  const bool needs_a = needs_gradient(call.b) || (call.is_gated() && needs_gradient(call.up()));
  const bool needs_b = needs_gradient(call.a);
  node->save(only_if(needs_a, call.a), only_if(needs_b, call.b),
             only_if(needs_b && call.is_gated(), call.up()),
             std::optional<std::string>(call.keywords.precision), is_column_major(call.a),
             is_column_major(call.b));
  autograd::set_history(factors, node);
  CreationHooks<HeldNode>::fire(node);
}

TORCH_LIBRARY_IMPL(mygemm, Autograd, library) {
  implement_keeping_operators<keep_with_autograd>(library);
}

}  // namespace mygemm::binding
