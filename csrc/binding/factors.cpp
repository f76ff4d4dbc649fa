// The schemas of the operators in factors.h, and their kernels for vmap, Meta and the devices.
#include "binding/factors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "binding/checks.h"
#include "binding/derivatives.h"
#include "binding/describe.h"
#include "binding/gate.h"
#include "binding/mlp_steps.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

constexpr const char* kGatedLinear = name_of(Operator::gated_linear);

/// Calls `invoke` with the operator's handle and the arguments in the order of its schema.
template <class Invoke>
TwoTensors unfold_keeping(const Call& call, const Invoke& invoke) {
  static const auto linear =
      find_operator<TwoTensors(const Tensor&, const Tensor&, const std::optional<Tensor>&,
                               std::string_view, DtypeCode, OptionalName, OptionalName)>(
          "_mm_activation_forward");
  static const auto gated =
      find_operator<TwoTensors(const Tensor&, const Tensor&, const Tensor&, std::string_view,
                               OptionalName, OptionalName)>("_gated_mm_forward");
  const auto& [dtype, precision, kernel] = call.keywords;
  const std::string_view activation = activation_name(call.activation);
  if (call.is_gated())
    return invoke(gated, call.a, call.b, call.up(), activation, precision, kernel);
  return invoke(linear, call.a, call.b, optional_of(call.c), activation, code_of(dtype), precision,
                kernel);
}

// In operators that can be differentiated and batched.

TwoTensors keep_with_vmap(c10::DispatchKeySet /*keys*/, const Call& call) {
  return run_unfused_and_keep(call);
}

Tensor unfused_gate_backward(const Tensor& grad_hidden, const Tensor& factors,
                             std::string_view activation) {
  return GateTerms(factors, plain_gate(activation_of(kGatedLinear, activation)))
      .backward(grad_hidden);
}

TwoTensors unfused_backward_through_gate(const Tensor& grad, const Tensor& down,
                                         const Tensor& factors, std::string_view activation) {
  const GateTerms terms(factors, plain_gate(activation_of(kGatedLinear, activation)));
  return {terms.backward(dispatch({Operator::mm, grad, down, {}})),
          terms.hidden().to(factors.scalar_type())};
}

/// Also serves Meta and the devices, since it is one product already.
Tensor gated_weight_gradients(const Tensor& grad_factors, const Tensor& x, OptionalName precision) {
  return dispatch({Operator::mm, grad_factors.flatten(1).t(), x, {{}, precision, {}}})
      .view_symint({2, grad_factors.sym_size(2), x.sym_size(1)});
}

/// The autograd kernel of a backward step. A second derivative takes the form that vmap takes.
void fuse_unless_differentiated(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  if (std::any_of(arguments.begin(), arguments.end(), [](const c10::IValue& value) {
        return value.isTensor() && is_differentiated(value.toTensor());
      })) {
    return op.callBoxedForDispatchKey(c10::DispatchKey::FuncTorchBatched, *stack);
  }
  const StepsOnly guard;
  op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
}

// On Meta.

TwoTensors keep_on_meta(c10::DispatchKeySet /*keys*/, const Call& call) {
  check_arguments(call);
  c10::SymDimVector sizes = result_sizes(call);
  const Tensor result = at::empty_symint(sizes, call.a.options().dtype(call.out_dtype()));
  if (call.is_gated()) sizes.insert(sizes.begin() + 1, 2);
  return {result, result.new_empty_symint(sizes)};
}

Tensor gate_backward_on_meta(const Tensor& /*grad_hidden*/, const Tensor& factors,
                             std::string_view /*activation*/) {
  return factors.new_empty_symint(factors.sym_sizes());
}

TwoTensors backward_through_gate_on_meta(const Tensor& /*grad*/, const Tensor& /*down*/,
                                         const Tensor& factors, std::string_view /*activation*/) {
  return {factors.new_empty_symint(factors.sym_sizes()),
          factors.new_empty_symint({factors.sym_size(0), factors.sym_size(2)})};
}

// On a device. A hook for saved tensors may hand the factors back with other strides.

TwoTensors keep_on_device(c10::DispatchKeySet /*keys*/, const Call& call) {
  check_arguments(call);
  check_memory(call);
  const StepsOnly guard;
  const auto [result, factors] = multiply_and_keep(call);
  return {result, call.is_gated() ? factors.view({result.size(0), 2, result.size(1)}) : factors};
}

Tensor gate_backward_on_device(const Tensor& grad_hidden, const Tensor& factors,
                               std::string_view activation) {
  check_memory(kGatedLinear, grad_hidden, "the result's gradient");
  const StepsOnly guard;
  return gate_backward(grad_hidden, factors.contiguous().flatten(1),
                       activation_of(kGatedLinear, activation))
      .view_as(factors);
}

TwoTensors backward_through_gate_on_device(const Tensor& grad, const Tensor& down,
                                           const Tensor& factors, std::string_view activation) {
  check_arguments(Call{Operator::mm, grad, down, {}});
  check_memory("gated_mlp", grad, "the result's gradient");
  check_memory("gated_mlp", down, "down");
  const StepsOnly guard;
  const auto [grad_factors, hidden] = backward_through_gate(
      grad, down, factors.contiguous().flatten(1), activation_of(kGatedLinear, activation));
  return {grad_factors.view_as(factors), hidden};
}

template <auto kKeep, auto kGateBackward, auto kBackwardThroughGate>
void implement_factor_operators(torch::Library& library) {
  implement_keeping_operators<kKeep>(library);
  library.impl("_gate_backward", TORCH_FN(kGateBackward));
  library.impl("_backward_through_gate", TORCH_FN(kBackwardThroughGate));
  library.impl("_gated_weight_gradients", TORCH_FN(gated_weight_gradients));
}

}  // namespace

TwoTensors dispatch_and_keep(const Call& call) {
  return unfold_keeping(
      call, [](const auto& handle, const auto&... arguments) { return handle.call(arguments...); });
}

TwoTensors redispatch_and_keep(c10::DispatchKeySet keys, const Call& call) {
  return unfold_keeping(call, [keys](const auto& handle, const auto&... arguments) {
    return handle.redispatch(keys, arguments...);
  });
}

TwoTensors run_unfused_and_keep(const Call& call) {
  if (!call.is_gated()) {
    const Tensor factors = dispatch(call.without_activation());
    return {activate(factors, call.activation), factors};
  }
  const Tensor gates = dispatch(call.without_activation());
  const Tensor ups = dispatch(call.up_factor());
  return {activate(gates, call.activation).mul(ups), at::stack({gates, ups}, 1)};
}

Tensor dispatch_gate_backward(const Tensor& grad_hidden, const Tensor& factors,
                              std::string_view activation) {
  static const auto handle = find_operator<decltype(dispatch_gate_backward)>("_gate_backward");
  return handle.call(grad_hidden, factors, activation);
}

TwoTensors dispatch_backward_through_gate(const Tensor& grad, const Tensor& down,
                                          const Tensor& factors, std::string_view activation) {
  static const auto handle =
      find_operator<decltype(dispatch_backward_through_gate)>("_backward_through_gate");
  return handle.call(grad, down, factors, activation);
}

Tensor dispatch_gated_weight_gradients(const Tensor& grad_factors, const Tensor& x,
                                       OptionalName precision) {
  static const auto handle =
      find_operator<decltype(dispatch_gated_weight_gradients)>("_gated_weight_gradients");
  return handle.call(grad_factors, x, precision);
}

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  define_operator(library,
                  "_mm_activation_forward(Tensor a, Tensor b, Tensor? bias, str activation, *, ",
                  "(Tensor, Tensor)");
  define(library,
         "_gated_mm_forward(Tensor a, Tensor b, Tensor up, str activation, *, "
         "str? precision=None, str? kernel=None) -> (Tensor, Tensor)");
  define(library, "_gate_backward(Tensor grad_hidden, Tensor factors, str activation) -> Tensor");
  define(library,
         "_backward_through_gate(Tensor grad, Tensor down, Tensor factors, str activation) -> "
         "(Tensor, Tensor)");
  define(library,
         "_gated_weight_gradients(Tensor grad_factors, Tensor x, str? precision) -> Tensor");
}

TORCH_LIBRARY_IMPL(mygemm, Autograd, library) {
  for (const char* name : {"_gate_backward", "_backward_through_gate", "_gated_weight_gradients"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<fuse_unless_differentiated>());
  }
}

TORCH_LIBRARY_IMPL(mygemm, FuncTorchBatched, library) {
  implement_factor_operators<keep_with_vmap, unfused_gate_backward, unfused_backward_through_gate>(
      library);
}

TORCH_LIBRARY_IMPL(mygemm, Meta, library) {
  implement_factor_operators<keep_on_meta, gate_backward_on_meta, backward_through_gate_on_meta>(
      library);
}

TORCH_LIBRARY_IMPL(mygemm, CompositeExplicitAutograd, library) {
  implement_factor_operators<keep_on_device, gate_backward_on_device,
                             backward_through_gate_on_device>(library);
}

}  // namespace mygemm::binding
