// The layer of experts has first derivatives, in reverse mode. Any other raises.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include <string>

#include "binding/backward.h"
#include "binding/derivatives.h"
#include "binding/experts.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

/// The values are the arguments of `_experts_backward` between the gradient and the mask.
variable_list expert_gradients(const Tensor& grad, Wanted wanted, const Tensor& x,
                               const Tensor& gate_up, const Tensor& down, const Tensor& index,
                               const Tensor& weights, const Tensor& down_bias,
                               const Tensor& factors, const Tensor& offsets, const Tensor& slots,
                               const Tensor& tokens, const Tensor& places,
                               const std::string& activation, bool interleaved,
                               std::optional<double> limit, double alpha, bool column_major_gate_up,
                               bool column_major_down, DtypeCode fp8_dtype) {
  static const c10::OperatorHandle handle =
      c10::Dispatcher::singleton().findSchemaOrThrow("mygemm::_experts_backward", "");
  ExpertMask mask;
  for (std::size_t input = 0; input < mask.size(); ++input) mask[input] = wanted[input];
  torch::jit::Stack stack;
  torch::jit::push(stack, grad, x, gate_up, down, index, weights, down_bias, factors, offsets,
                   slots, tokens, places, activation, interleaved, limit, alpha,
                   column_major_gate_up, column_major_down, fp8_dtype, mask);
  handle.callBoxed(stack);
  variable_list gradients;
  for (const c10::IValue& value : stack) {
    gradients.push_back(value.isNone() ? Tensor() : value.toTensor());
  }
  return gradients;
}

bool records_gradient(const ExpertCall& call) {
  for (const Tensor* input :
       {&call.x, &call.gate_up, &call.down, &call.weights, &call.gate_up_bias, &call.down_bias}) {
    TORCH_CHECK_NOT_IMPLEMENTED(!tangent_of(*input).defined(),
                                "mygemm::experts has no forward-mode derivative");
  }
  return autograd::compute_requires_grad(call.x, call.gate_up, call.down, call.weights,
                                         call.gate_up_bias, call.down_bias);
}

template <class Handle>
auto experts_below_autograd(c10::DispatchKeySet keys, const Handle& handle,
                            const ExpertCall& call) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return unfold_experts(call, [&](const auto&... arguments) {
    return handle.redispatch(keys & c10::after_ADInplaceOrView_keyset, arguments...);
  });
}

SixTensors experts_forward_with_autograd(c10::DispatchKeySet keys, const ExpertCall& call) {
  if (!records_gradient(call))
    return experts_below_autograd(keys, experts_forward_operator(call.fp8), call);
  SixTensors results = experts_below_autograd(keys, experts_forward_operator(call.fp8), call);
  const auto& [y, factors, offsets, slots, tokens, places] = results;
  const auto node = make_node<Backward<expert_gradients>>("MygemmExpertsBackward", call.x,
                                                          call.gate_up, call.down, call.weights,
                                                          call.gate_up_bias, call.down_bias);
  autograd::set_history(y, node);
  // The factors get no gradient. But with this history every gradient depends on every input, so
  // that a second derivative raises, where it could otherwise come out as zero.
  autograd::set_history(factors, node);

  // Only what a gradient needs, so that frozen experts keep no activation alive.
  ExpertMask needed;
  for (std::size_t i = 0; i < needed.size(); ++i) needed[i] = node->should_compute_output(i);
  const bool needs_bias = needed[kWeights] && call.down_bias.defined();
  node->save(only_if(needed[kGateUp], call.x), only_if(needed[kX], call.gate_up),
             only_if(needs_grad_hidden(needed), call.down), only_if(needs_bias, call.index),
             call.weights, only_if(needs_bias, call.down_bias), factors, offsets, slots, tokens,
             places, std::string(activation_name(call.gate)), call.gate.interleaved,
             call.gate.limit, call.gate.alpha, is_column_major(call.gate_up),
             is_column_major(call.down),
             call.fp8 ? code_of(call.down.scalar_type()) : std::nullopt);
  CreationHooks<HeldNode>::fire(node);
  return results;
}

Tensor experts_with_autograd(c10::DispatchKeySet keys, const ExpertCall& call) {
  if (records_gradient(call))
    return std::get<0>(dispatch_experts(experts_forward_operator(call.fp8), call));
  return experts_below_autograd(keys, experts_operator(call.fp8), call);
}

}  // namespace

TORCH_LIBRARY_IMPL(mygemm, Autograd, library) {
  implement_experts_operators<experts_with_autograd>(library);
  implement_experts_forward_operators<experts_forward_with_autograd>(library);
  library.impl("_experts_backward", autograd::autogradNotImplementedFallback());
}

}  // namespace mygemm::binding
