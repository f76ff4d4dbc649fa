// What the operators on quantised weights share above the steps: autocast, and autograd. They have
// first derivatives, in reverse mode, for all but the weights.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include <array>
#include <string>
#include <tuple>

#include "binding/autocast.h"
#include "binding/backward.h"
#include "binding/quantized_weight.h"

namespace mygemm::binding {

inline c10::OperatorHandle find_boxed(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(c10::str("mygemm::", name).c_str(), "");
}

/// The arguments of `op`, which are the top of the stack.
inline c10::IValue* arguments_of(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  return &torch::jit::peek(*stack, 0, op.schema().arguments().size());
}

template <class... Results>
void return_from(const c10::OperatorHandle& op, torch::jit::Stack* stack, Results&&... results) {
  torch::jit::drop(*stack, op.schema().arguments().size());
  torch::jit::push(*stack, std::forward<Results>(results)...);
}

inline void redispatch_below_autograd(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                      torch::jit::Stack* stack) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
}

/// Casts the tensors at the places `activations`, and converts the weights that start at `weights`.
inline void cast_and_run(const c10::OperatorHandle& op, torch::jit::Stack* stack,
                         c10::DeviceType device, std::initializer_list<int> activations,
                         std::initializer_list<int> weights) {
  const Autocast cast(device);
  c10::IValue* arguments = arguments_of(op, stack);
  for (const int place : activations) {
    if (arguments[place].isTensor()) arguments[place] = cast(arguments[place].toTensor());
  }
  for (const int place : weights) {
    convert_weight(arguments + place, "autocast", "the weight",
                   at::autocast::get_autocast_dtype(device));
  }
  op.callBoxed(stack);
}

/// A weight's arguments, in the types that a node can save.
inline auto saved_weight(const c10::IValue* fields) {
  return std::tuple(fields[kWeightData].toTensor(), fields[kWeightScales].toTensor(),
                    tensor_or_none(fields[kWeightOrder]), fields[kWeightFormat].toStringRef(),
                    fields[kWeightGroupSize].toInt(), fields[kWeightN].toInt(),
                    fields[kWeightK].toInt(), fields[kWeightDtype].toInt());
}

/// A backward pass that is one operator, so that a compiler cannot keep a dequantised weight. It
/// takes the gradient, the saved values, and which of its kInputs results are wanted.
template <const char* kOperator, std::size_t kInputs, class... Values>
struct OperatorBackward {
  static variable_list gradients(const at::Tensor& grad, Wanted wanted, const Values&... values) {
    static const c10::OperatorHandle handle = find_boxed(kOperator);
    std::array<bool, kInputs> mask{};
    for (std::size_t input = 0; input < kInputs; ++input) mask[input] = wanted[input];
    torch::jit::Stack stack;
    torch::jit::push(stack, grad, values..., mask);
    handle.callBoxed(stack);
    variable_list results;
    for (const c10::IValue& result : stack) results.push_back(tensor_or_none(result));
    return results;
  }
};

/// Makes such a pass the history of `outputs`.
template <const char* kOperator, class... Values, class... Inputs>
void record_backward(const char* name, const variable_list& outputs,
                     const std::tuple<Values...>& values, const Inputs&... inputs) {
  using Pass = OperatorBackward<kOperator, sizeof...(Inputs), Values...>;
  const auto node = make_node<Backward<&Pass::gradients>>(name, inputs...);
  for (const at::Tensor& output : outputs) autograd::set_history(output, node);
  std::apply([&node](const auto&... saved) { node->save(saved...); }, values);
  CreationHooks<HeldNode>::fire(node);
}

/// Meta and the devices have one kernel, which asks its tensors where they are.
template <c10::KernelFunction::BoxedKernelFunction* kKernel>
void implement_everywhere(torch::Library& library, const char* name) {
  for (const auto key : {c10::DispatchKey::Meta, c10::DispatchKey::CompositeExplicitAutograd}) {
    library.impl(name, key, torch::CppFunction::makeFromBoxedFunction<kKernel>());
  }
}

}  // namespace mygemm::binding
