// Autograd, with the node written out as PyTorch's generated code has it. An autograd::Function
// would be shorter, but has no forward mode and does not run under torch.func.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/threshold_backward.h>
#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <mutex>
#include <string>

#include "binding/checks.h"
#include "binding/derivatives.h"
#include "binding/factors.h"
#include "binding/nodes.h"
#include "binding/operators.h"

namespace mygemm::binding {
namespace {

/// The gradient before a fused relu, whose result is undefined if there was none.
at::Tensor before_relu(const at::Tensor& grad, const at::Tensor& relu_result) {
  if (!grad.defined() || !relu_result.defined()) return grad;
  return at::threshold_backward(grad, relu_result, 0);
}

/// The backward pass as compiled autograd calls it, with what apply_with_saved has packed.
variable_list gradients_from_packed(const variable_list& grads,
                                    const autograd::ivalue_list& values) {
  compiled::PackedArgs packed(values);
  // Braces evaluate from left to right. PyTorch can unpack a whole array, but g++ warns of how.
  const InputMask wanted{packed.unpack<bool>(), packed.unpack<bool>(), packed.unpack<bool>()};
  const auto a = packed.unpack<at::Tensor>();
  const auto b = packed.unpack<at::Tensor>();
  const auto offs = packed.unpack<at::Tensor>();
  const auto relu_result = packed.unpack<at::Tensor>();
  const ForwardRecord forward{packed.unpack<at::Scalar>(),
                              packed.unpack<at::Scalar>(),
                              packed.unpack<std::optional<std::string>>(),
                              packed.unpack<bool>(),
                              packed.unpack<bool>(),
                              packed.unpack<bool>()};
  return input_gradients(before_relu(grads[0], relu_result), a, b, offs, forward, wanted);
}

class GemmBackward final : public autograd::TraceableFunction {
 public:
  explicit GemmBackward(const Call& call)
      : TraceableFunction(autograd::collect_next_edges(call.a, call.b, call.c)) {
    // Each operand serves only the other's gradient, so a frozen weight keeps no activation alive.
    if (should_compute_output(kInputB)) a_ = autograd::SavedVariable(call.a, /*is_output=*/false);
    if (should_compute_output(kInputA)) b_ = autograd::SavedVariable(call.b, /*is_output=*/false);
    if (call.is_grouped()) offs_ = autograd::SavedVariable(call.offs, /*is_output=*/false);
  }

  /// Once this node is the result's history.
  void record(const Call& call, const at::Tensor& result) {
    forward_ = ForwardRecord::of(call);
    if (call.activation == Activation::relu) {
      relu_result_ = autograd::SavedVariable(result, /*is_output=*/true);
    }
  }

  std::string name() const override { return "MygemmBackward"; }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    a_.reset_data();
    b_.reset_data();
    offs_.reset_data();
    relu_result_.reset_data();
  }

  /// Everything on which the traced backward pass depends: the key of compiled autograd's cache.
  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(a_, /*is_output=*/false);
    args.collect(b_, /*is_output=*/false);
    args.collect(offs_, /*is_output=*/false);
    args.collect(relu_result_, /*is_output=*/true);
    args.collect(forward_.alpha);
    args.collect(forward_.beta);
    args.collect(forward_.precision);
    args.collect(forward_.column_major_a);
    args.collect(forward_.column_major_b);
    args.collect(forward_.cuts_n);
  }

  variable_list apply_with_saved(const variable_list& grads,
                                 compiled::SwapSavedVariables& saved) override {
    saved.before(a_);
    saved.before(b_);
    saved.before(offs_);
    saved.before(relu_result_);
    const auto [wants_a, wants_b, wants_c] = wanted();
    variable_list gradients = trace<gradients_from_packed>(
        *this, grads, saved, wants_a, wants_b, wants_c, a_.unpack(), b_.unpack(), offs_.unpack(),
        relu_result_.unpack(getptr()), forward_.alpha, forward_.beta, forward_.precision,
        forward_.column_major_a, forward_.column_major_b, forward_.cuts_n);
    saved.after(a_);
    saved.after(b_);
    saved.after(offs_);
    saved.after(relu_result_);
    return gradients;
  }

 protected:
  variable_list apply(variable_list&& grads) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    return input_gradients(before_relu(grads[0], relu_result_.unpack(getptr())), a_.unpack(),
                           b_.unpack(), offs_.unpack(), forward_, wanted());
  }

 private:
  InputMask wanted() const {
    return {task_should_compute_output(kInputA), task_should_compute_output(kInputB),
            task_should_compute_output(kInputC)};
  }

  autograd::SavedVariable a_;
  autograd::SavedVariable b_;
  autograd::SavedVariable offs_;
  autograd::SavedVariable relu_result_;
  ForwardRecord forward_;
};

at::Tensor run_below_autograd(c10::DispatchKeySet keys, const Call& call) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return redispatch(keys & c10::after_ADInplaceOrView_keyset, call);
}

at::Tensor run_and_record(c10::DispatchKeySet keys, const Call& call) {
  // The operands are saved first. Activation checkpointing stops its recomputation at the last
  // tensor saved, and so skips a block's last product.
  const auto node = make_node<GemmBackward>(call);
  at::Tensor result = run_below_autograd(keys, call);
  autograd::set_history(result, node);
  node->record(call, result);
  CreationHooks<HeldNode>::fire(node);
  return result;
}

at::Tensor run_with_autograd(c10::DispatchKeySet keys, const Call& call) {
  if (call.op == Operator::grouped_mm && !call.is_grouped()) {
    check_arguments(call);
    return as_batch(call, dispatch);
  }
  const bool backward = autograd::compute_requires_grad(call.a, call.b, call.c);
  const bool forward = has_tangent(call.a, call.b, call.c);
  // relu's derivative can be read off its result. The others, and a gate, need the product itself,
  // and storing that costs far less than computing it again.
  const bool result_suffices = call.activation == Activation::relu && !call.is_gated();
  if (call.activation != Activation::none && (forward || (backward && !result_suffices))) {
    return forward ? run_unfused(call) : std::get<0>(dispatch_and_keep(call));
  }
  at::Tensor result = backward ? run_and_record(keys, call) : run_below_autograd(keys, call);
  if (forward) {
    result._set_fw_grad(result_tangent(call, result), kForwardLevel, /*is_inplace_op=*/false);
  }
  return result;
}

/// Raises only when a derivative is asked for, so that a layer whose bias is a parameter still
/// runs.
at::Tensor run_without_derivatives(c10::DispatchKeySet keys, const Call& call) {
  const auto message = [&call] {
    return c10::str("mygemm::", name_of(call.op),
                    " has no derivative; detach its inputs, or call it inside a "
                    "torch.autograd.Function that defines one");
  };
  const at::Tensor inputs[] = {call.a, call.b, call.scale_a, call.scale_b, call.c};
  for (const at::Tensor& input : inputs) TORCH_CHECK(!tangent_of(input).defined(), message());
  at::Tensor result = run_below_autograd(keys, call);
  if (autograd::compute_requires_grad(at::TensorList(inputs))) {
    const auto node =
        make_node<autograd::Error>(message(), autograd::collect_next_edges(at::TensorList(inputs)));
    autograd::set_history(result, node);
    CreationHooks<HeldNode>::fire(node);
  }
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(mygemm, Autograd, library) {
  implement_operators<run_with_autograd>(library);
  implement_scaled_operators<run_without_derivatives>(library);
}

}  // namespace mygemm::binding
