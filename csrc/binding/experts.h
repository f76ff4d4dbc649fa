// Carries a layer of experts into and out of PyTorch's dispatcher.
//
// `experts` returns the result alone. Where a gradient is recorded it becomes `_experts_forward`,
// which also returns what `_experts_backward` needs. A compiler sees those two, and nothing inside.
// `_fp8_experts` and `_fp8_experts_forward` are their twins in fp8, with the same backward
// operator.
#pragma once

#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "binding/expert_checks.h"
#include "binding/expert_layer.h"
#include "binding/operators.h"

namespace mygemm::binding {

/// What either private operator returns: an ExpertResult, or the ExpertGradients.
using SixTensors =
    std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

/// The schemas of `experts` and `_experts_forward`, which differ in their result.
template <class Result>
using ExpertSignature = Result(const at::Tensor&, const at::Tensor&, const at::Tensor&,
                               const at::Tensor&, const at::Tensor&, std::string_view,
                               const std::optional<at::Tensor>&, const std::optional<at::Tensor>&,
                               bool, std::optional<double>, double);

const c10::TypedOperatorHandle<ExpertSignature<at::Tensor>>& experts_operator(bool fp8 = false);
const c10::TypedOperatorHandle<ExpertSignature<SixTensors>>& experts_forward_operator(
    bool fp8 = false);

/// Calls `invoke` with the arguments in the order of that schema.
template <class Invoke>
auto unfold_experts(const ExpertCall& call, const Invoke& invoke) {
  return invoke(call.x, call.gate_up, call.down, call.index, call.weights,
                activation_name(call.gate), optional_of(call.gate_up_bias),
                optional_of(call.down_bias), call.gate.interleaved, call.gate.limit,
                call.gate.alpha);
}

/// Runs the call through every layer, as a user's call would.
template <class Handle>
auto dispatch_experts(const Handle& handle, const ExpertCall& call) {
  return unfold_experts(call, [&](const auto&... arguments) { return handle.call(arguments...); });
}

/// Makes a kernel for either operator of a function that takes the keys and an ExpertCall.
template <auto kLayer, bool kFp8 = false>
std::invoke_result_t<decltype(kLayer), c10::DispatchKeySet, const ExpertCall&> enter_experts(
    c10::DispatchKeySet keys, const at::Tensor& x, const at::Tensor& gate_up,
    const at::Tensor& down, const at::Tensor& index, const at::Tensor& weights,
    std::string_view activation, const std::optional<at::Tensor>& gate_up_bias,
    const std::optional<at::Tensor>& down_bias, bool interleaved, std::optional<double> limit,
    double alpha) {
  return kLayer(keys,
                {x, gate_up, down, index, weights, tensor_or_none(gate_up_bias),
                 tensor_or_none(down_bias), gate_of(activation, interleaved, limit, alpha), kFp8});
}

/// Registers a layer, under the library's dispatch key, for `experts` and its twin in fp8.
template <auto kLayer>
void implement_experts_operators(torch::Library& library) {
  library.impl("experts", TORCH_FN(enter_experts<kLayer>));
  library.impl("_fp8_experts", TORCH_FN((enter_experts<kLayer, true>)));
}

/// Likewise for `_experts_forward`.
template <auto kLayer>
void implement_experts_forward_operators(torch::Library& library) {
  library.impl("_experts_forward", TORCH_FN(enter_experts<kLayer>));
  library.impl("_fp8_experts_forward", TORCH_FN((enter_experts<kLayer, true>)));
}

}  // namespace mygemm::binding
