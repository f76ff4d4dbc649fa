// The layer of experts has first derivatives, in reverse mode. Any other raises.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <mutex>
#include <string>
#include <vector>

#include "binding/derivatives.h"
#include "binding/experts.h"
#include "binding/nodes.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

/// The values are the arguments of `_experts_backward` that follow the gradient.
variable_list expert_gradients(const variable_list& grads, const autograd::ivalue_list& values) {
  if (!grads[0].defined()) return variable_list(kExpertInputCount);
  static const c10::OperatorHandle handle =
      c10::Dispatcher::singleton().findSchemaOrThrow("mygemm::_experts_backward", "");
  torch::jit::Stack stack{grads[0]};
  stack.insert(stack.end(), values.begin(), values.end());
  handle.callBoxed(stack);
  variable_list gradients;
  for (const c10::IValue& value : stack) {
    gradients.push_back(value.isNone() ? Tensor() : value.toTensor());
  }
  return gradients;
}

class ExpertsBackward final : public autograd::TraceableFunction {
 public:
  explicit ExpertsBackward(const ExpertCall& call)
      : TraceableFunction(autograd::collect_next_edges(
            call.x, call.gate_up, call.down, call.weights, call.gate_up_bias, call.down_bias)),
        gate_(call.gate) {
    // Only what a gradient needs, so that frozen experts keep no activation alive.
    const ExpertMask needed = mask([this](std::size_t i) { return should_compute_output(i); });
    const bool needs_bias = needed[kWeights] && call.down_bias.defined();
    const auto save = [this](const Tensor& input, bool is_needed) {
      inputs_.emplace_back(is_needed ? input : kNoTensor, /*is_output=*/false);
    };
    save(call.x, needed[kGateUp]);
    save(call.gate_up, needed[kX]);
    save(call.down, needs_grad_hidden(needed));
    save(call.index, needs_bias);
    save(call.weights, true);
    save(call.down_bias, needs_bias);
  }

  /// Once this node is the history of the result and of the factors.
  void record(const ExpertCall& call, const SixTensors& results) {
    column_major_gate_up_ = is_column_major(call.gate_up);
    column_major_down_ = is_column_major(call.down);
    const auto& [y, factors, offsets, slots, tokens, places] = results;
    for (const Tensor& kept : {factors, offsets, slots, tokens, places}) {
      kept_.emplace_back(kept, /*is_output=*/true);
    }
  }

  std::string name() const override { return "MygemmExpertsBackward"; }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (autograd::SavedVariable& input : inputs_) input.reset_data();
    for (autograd::SavedVariable& kept : kept_) kept.reset_data();
  }

  /// Everything on which the traced backward pass depends: the key of compiled autograd's cache.
  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(inputs_, /*is_output=*/false);
    args.collect(kept_, /*is_output=*/true);
    args.collect(std::string(activation_name(gate_)));
    args.collect(gate_.interleaved);
    args.collect(gate_.limit);
    args.collect(gate_.alpha);
    args.collect(column_major_gate_up_);
    args.collect(column_major_down_);
  }

  variable_list apply_with_saved(const variable_list& grads,
                                 compiled::SwapSavedVariables& saved) override {
    saved.before(inputs_);
    saved.before(kept_);
    variable_list gradients = with_arguments([&](const auto&... values) {
      return trace<expert_gradients>(*this, grads, saved, values...);
    });
    saved.after(inputs_);
    saved.after(kept_);
    return gradients;
  }

 protected:
  variable_list apply(variable_list&& grads) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    return with_arguments(
        [&grads](const auto&... values) { return expert_gradients(grads, {values...}); });
  }

 private:
  template <class Test>
  static ExpertMask mask(const Test& test) {
    ExpertMask result;
    for (std::size_t input = 0; input < result.size(); ++input) result[input] = test(input);
    return result;
  }

  /// Calls `use` with the values that expert_gradients takes.
  template <class Use>
  variable_list with_arguments(const Use& use) {
    const auto input = [this](std::size_t i) { return inputs_[i].unpack(); };
    const auto kept = [this](std::size_t i) { return kept_[i].unpack(getptr()); };
    return use(input(0), input(1), input(2), input(3), input(4), input(5), kept(0), kept(1),
               kept(2), kept(3), kept(4), std::string(activation_name(gate_)), gate_.interleaved,
               gate_.limit, gate_.alpha, column_major_gate_up_, column_major_down_,
               mask([this](std::size_t i) { return task_should_compute_output(i); }));
  }

  // Both in the order of `_experts_backward`'s arguments.
  std::vector<autograd::SavedVariable> inputs_;
  std::vector<autograd::SavedVariable> kept_;
  Gate gate_;
  bool column_major_gate_up_ = false;
  bool column_major_down_ = false;
};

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
    return experts_below_autograd(keys, experts_forward_operator(), call);
  const auto node = make_node<ExpertsBackward>(call);
  SixTensors results = experts_below_autograd(keys, experts_forward_operator(), call);
  autograd::set_history(std::get<0>(results), node);
  // The factors get no gradient. But with this history every gradient depends on every input, so
  // that a second derivative raises, where it could otherwise come out as zero.
  autograd::set_history(std::get<1>(results), node);
  node->record(call, results);
  CreationHooks<HeldNode>::fire(node);
  return results;
}

Tensor experts_with_autograd(c10::DispatchKeySet keys, const ExpertCall& call) {
  if (records_gradient(call))
    return std::get<0>(dispatch_experts(experts_forward_operator(), call));
  return experts_below_autograd(keys, experts_operator(), call);
}

}  // namespace

TORCH_LIBRARY_IMPL(mygemm, Autograd, library) {
  library.impl("experts", TORCH_FN(enter_experts<experts_with_autograd>));
  library.impl("_experts_forward", TORCH_FN(enter_experts<experts_forward_with_autograd>));
  library.impl("_experts_backward", autograd::autogradNotImplementedFallback());
}

}  // namespace mygemm::binding
