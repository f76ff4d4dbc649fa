// The layer of experts on quantised stacks. As with `experts`, a call that records a gradient
// becomes one that also returns what the backward pass needs. That pass dequantises the stacks, and
// is then the one of `experts`.
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/searchsorted.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include "binding/derivatives.h"
#include "binding/experts.h"
#include "binding/quantized_operators.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

constexpr const char* kQuantizedExpertsForward = "_quantized_experts_forward";
constexpr char kQuantizedExpertsBackward[] = "_quantized_experts_backward";

/// The places of the arguments. The backward pass has the gradient for x, and the same stacks.
enum QuantizedExpertsPlace : std::uint8_t {
  kLayerX,
  kLayerGateUp,
  kLayerDown = kLayerGateUp + kWeightFields,
  kLayerIndex = kLayerDown + kWeightFields,
  kLayerWeights,
  kLayerGateUpBias,
  kLayerDownBias,
  kLayerActivation,
  kLayerInterleaved,
  kLayerLimit,
  kLayerAlpha
};

bool keeps_factors(const c10::OperatorHandle& op) { return op.schema().returns().size() > 1; }

Gate gate_among(const c10::IValue* arguments) {
  return gate_of(arguments[kLayerActivation].toStringView(), arguments[kLayerInterleaved].toBool(),
                 arguments[kLayerLimit].toOptional<double>(),
                 arguments[kLayerAlpha].toOptional<double>().value_or(Gate().alpha));
}

/// One element with the weight's shape, dtype and device, for the checks of `experts`.
Tensor stand_in(const QuantizedWeight& weight) {
  return at::empty({}, weight.options()).expand_symint(weight.sizes());
}

/// Each expert multiplies its rows, whose columns are first put in that expert's order.
Tensor times_experts(Tensor rows, QuantizedWeight& weights, const Tensor& offsets,
                     const Tensor& bias) {
  const Quantized stored = weights.stored();
  if (weights.order().defined()) {
    const Tensor experts = at::searchsorted(offsets, at::arange(rows.size(0), offsets.options()),
                                            /*out_int32=*/true, /*right=*/true);
    const Tensor columns = weights.order().index_select(0, experts.clamp_max(offsets.size(0) - 1));
    rows = rows.gather(1, columns.to(at::kLong));
  }
  return quantized_grouped_product(rows, stored, offsets, bias);
}

SixTensors quantized_expert_forward(const ExpertCall& call, QuantizedWeight& gate_up,
                                    QuantizedWeight& down) {
  check_arguments(call);
  check_memory(call);
  const Sorted sorted = sort_by_expert(call.index, call.gate_up.size(0));
  const Tensor factors = times_experts(call.x.index_select(0, sorted.tokens), gate_up,
                                       sorted.offsets, call.gate_up_bias);
  const Tensor rows =
      times_experts(apply_gate(factors, call.gate), down, sorted.offsets, call.down_bias);
  return {combine(rows, sorted, call.weights),
          factors,
          sorted.offsets,
          sorted.slots,
          sorted.tokens,
          sorted.places};
}

void run_quantized_experts(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::IValue* arguments = arguments_of(op, stack);
  const auto tensor = [arguments](int place) -> const Tensor& {
    return tensor_or_none(arguments[place]);
  };
  QuantizedWeight gate_up(arguments + kLayerGateUp, "experts", "gate_up");
  QuantizedWeight down(arguments + kLayerDown, "experts", "down");
  const StepsOnly guard;
  const Tensor like_gate_up = stand_in(gate_up);
  const Tensor like_down = stand_in(down);
  const ExpertCall call{tensor(kLayerX),        like_gate_up,          like_down,
                        tensor(kLayerIndex),    tensor(kLayerWeights), tensor(kLayerGateUpBias),
                        tensor(kLayerDownBias), gate_among(arguments)};
  const auto [y, factors, offsets, slots, tokens, places] =
      like_down.is_meta() ? dispatch_experts(experts_forward_operator(), call)
                          : quantized_expert_forward(call, gate_up, down);
  return_from(op, stack, y);
  if (keeps_factors(op)) torch::jit::push(*stack, factors, offsets, slots, tokens, places);
}

void run_quantized_experts_backward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static const c10::OperatorHandle dense = find_boxed("_experts_backward");
  c10::IValue* arguments = arguments_of(op, stack);
  const c10::IValue wanted = stack->back();
  const StepsOnly guard;
  Tensor gate_up;
  if (wanted.toBoolList().get(kX)) {
    gate_up = QuantizedWeight(arguments + kLayerGateUp, "experts", "gate_up").dequantized();
  }
  const Tensor down = QuantizedWeight(arguments + kLayerDown, "experts", "down").dequantized();
  torch::jit::Stack converted{arguments[kLayerX], /*x=*/c10::IValue(), optional_of(gate_up), down};
  converted.insert(converted.end(), arguments + kLayerIndex, &stack->back());
  torch::jit::push(converted, /*column_major_gate_up=*/false, /*column_major_down=*/false,
                   /*fp8_dtype=*/c10::IValue(), wanted);
  dense.callBoxed(converted);
  return_from(op, stack);
  stack->insert(stack->end(), converted.begin(), converted.end());
}

void quantized_experts_with_autograd(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                     torch::jit::Stack* stack) {
  static const c10::OperatorHandle keeping = find_boxed(kQuantizedExpertsForward);
  constexpr std::size_t kResults = std::tuple_size_v<SixTensors>;
  const c10::IValue* arguments = arguments_of(op, stack);
  const Tensor x = tensor_or_none(arguments[kLayerX]);
  const Tensor weights = tensor_or_none(arguments[kLayerWeights]);
  const Tensor gate_up_bias = tensor_or_none(arguments[kLayerGateUpBias]);
  const Tensor down_bias = tensor_or_none(arguments[kLayerDownBias]);
  TORCH_CHECK_NOT_IMPLEMENTED(!has_tangent(x, weights, gate_up_bias, down_bias),
                              "mygemm::experts has no forward-mode derivative");
  if (!autograd::compute_requires_grad(x, weights, gate_up_bias, down_bias))
    return redispatch_below_autograd(op, keys, stack);
  if (!keeps_factors(op)) {
    keeping.callBoxed(stack);
    return torch::jit::drop(*stack, kResults - 1);
  }

  const Gate gate = gate_among(arguments);
  const auto inputs =
      std::tuple_cat(saved_weight(arguments + kLayerGateUp), saved_weight(arguments + kLayerDown),
                     std::tuple(tensor_or_none(arguments[kLayerIndex]), weights, down_bias));
  redispatch_below_autograd(op, keys, stack);
  const auto result = [stack](int i) { return torch::jit::peek(*stack, i, kResults).toTensor(); };
  const std::tuple kept(result(1), result(2), result(3), result(4), result(5),
                        std::string(activation_name(gate)), gate.interleaved, gate.limit,
                        gate.alpha);
  // With the factors' history, a second derivative raises, where it could come out as zero.
  record_backward<kQuantizedExpertsBackward>(
      "MygemmQuantizedExpertsBackward", {result(0), result(1)}, std::tuple_cat(inputs, kept), x,
      /*gate_up*/ kNoTensor, /*down*/ kNoTensor, weights, gate_up_bias, down_bias);
}

template <c10::DeviceType kDevice>
void quantized_experts_with_autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  cast_and_run(op, stack, kDevice, {kLayerX, kLayerGateUpBias, kLayerDownBias},
               {kLayerGateUp, kLayerDown});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  using Key = c10::DispatchKey;
  using torch::CppFunction;
  constexpr const char* kSixTensors = "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)";
  const std::string stacks = c10::str(weight_schema("gate_up_"), ", ", weight_schema("down_"));
  for (const auto& [name, returns] : {std::pair("_quantized_experts", "Tensor"),
                                      std::pair(kQuantizedExpertsForward, kSixTensors)}) {
    define(library, c10::str(name, "(Tensor x, ", stacks,
                             ", Tensor index, Tensor weights, Tensor? gate_up_bias, "
                             "Tensor? down_bias, str activation, bool interleaved, float? limit, "
                             "float? alpha) -> ",
                             returns));
    implement_everywhere<run_quantized_experts>(library, name);
    library.impl(name, Key::Autograd,
                 CppFunction::makeFromBoxedFunction<quantized_experts_with_autograd>());
  }
  library.impl("_quantized_experts", Key::AutocastCPU,
               CppFunction::makeFromBoxedFunction<quantized_experts_with_autocast<at::kCPU>>());
  library.impl("_quantized_experts", Key::AutocastCUDA,
               CppFunction::makeFromBoxedFunction<quantized_experts_with_autocast<at::kCUDA>>());

  define(library,
         c10::str(kQuantizedExpertsBackward, "(Tensor grad, ", stacks,
                  ", Tensor index, Tensor weights, Tensor? down_bias, Tensor factors, "
                  "Tensor offsets, Tensor slots, Tensor tokens, Tensor places, str activation, "
                  "bool interleaved, float? limit, float alpha, bool[6] wanted) -> ",
                  kSixTensors));
  implement_everywhere<run_quantized_experts_backward>(library, kQuantizedExpertsBackward);
  library.impl(kQuantizedExpertsBackward, Key::Autograd,
               autograd::autogradNotImplementedFallback());
}

}  // namespace mygemm::binding
