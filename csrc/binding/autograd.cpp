// Autograd, with the node written out as PyTorch's generated code has it. An autograd::Function
// would be shorter, but has no forward mode and does not run under torch.func.
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <memory>
#include <mutex>
#include <string>
#include <type_traits>

#include "binding/derivatives.h"
#include "binding/operators.h"

namespace mygemm::binding {
namespace {

namespace autograd = torch::autograd;
namespace compiled = torch::dynamo::autograd;
using autograd::variable_list;

/// The backward pass as compiled autograd calls it, with what apply_with_saved has packed.
variable_list gradients_from_packed(const variable_list& grads,
                                    const autograd::ivalue_list& values) {
  compiled::PackedArgs packed(values);
  const auto wanted = packed.unpack<InputMask>();
  const auto a = packed.unpack<at::Tensor>();
  const auto b = packed.unpack<at::Tensor>();
  // Braces evaluate from left to right.
  const ForwardRecord forward{packed.unpack<at::Scalar>(), packed.unpack<at::Scalar>(),
                              packed.unpack<std::optional<std::string>>(), packed.unpack<bool>(),
                              packed.unpack<bool>()};
  return input_gradients(grads[0], a, b, forward, wanted);
}

class GemmBackward final : public autograd::TraceableFunction {
 public:
  explicit GemmBackward(const Call& call)
      : TraceableFunction(autograd::collect_next_edges(call.a, call.b, call.c)) {
    // Each operand serves only the other's gradient, so a frozen weight keeps no activation alive.
    if (should_compute_output(kInputB)) a_ = autograd::SavedVariable(call.a, /*is_output=*/false);
    if (should_compute_output(kInputA)) b_ = autograd::SavedVariable(call.b, /*is_output=*/false);
  }

  void record(const Call& call) { forward_ = ForwardRecord::of(call); }

  std::string name() const override { return "MygemmBackward"; }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    a_.reset_data();
    b_.reset_data();
  }

  /// Everything on which the traced backward pass depends: the key of compiled autograd's cache.
  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(a_, /*is_output=*/false);
    args.collect(b_, /*is_output=*/false);
    args.collect(forward_.alpha);
    args.collect(forward_.beta);
    args.collect(forward_.precision);
    args.collect(forward_.column_major_a);
    args.collect(forward_.column_major_b);
  }

  variable_list apply_with_saved(const variable_list& grads,
                                 compiled::SwapSavedVariables& saved) override {
    saved.before(a_);
    saved.before(b_);
    variable_list gradients =
        trace(grads, saved, wanted(), a_.unpack(), b_.unpack(), forward_.alpha, forward_.beta,
              forward_.precision, forward_.column_major_a, forward_.column_major_b);
    saved.after(a_);
    saved.after(b_);
    return gradients;
  }

 protected:
  variable_list apply(variable_list&& grads) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    return input_gradients(grads[0], a_.unpack(), b_.unpack(), forward_, wanted());
  }

 private:
  InputMask wanted() const {
    return {task_should_compute_output(kInputA), task_should_compute_output(kInputB),
            task_should_compute_output(kInputC)};
  }

  /// Puts a call of gradients_from_packed into compiled autograd's graph.
  template <class... Values>
  variable_list trace(const variable_list& grads, compiled::SwapSavedVariables& saved,
                      const Values&... values) const {
    const auto& compiler = compiled::getPyCompilerInterface();
    static const std::string function =
        compiler->bind_function(saved.get_py_compiler(), name(), gradients_from_packed,
                                {compiled::IValuePacker<Values>::packed_type()...});
    compiled::PackedArgs packed;
    (packed.pack(values), ...);
    using Metadata = std::vector<std::optional<autograd::InputMetadata>>;
    return compiler->call_function(
        saved.get_py_compiler(), "apply_functional", function, grads, packed.vec(),
        compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
  }

  autograd::SavedVariable a_;
  autograd::SavedVariable b_;
  ForwardRecord forward_;
};

/// PyTorch holds nodes by shared_ptr up to 2.12 and by intrusive_ptr from 2.13.
template <class Node>
auto make_node(const Call& call) {
  using Held = decltype(autograd::Edge::function);
  if constexpr (std::is_same_v<Held, std::shared_ptr<autograd::Node>>) {
    // deleteNode frees a long chain of nodes without recursion. The call is found through its
    // argument's namespace, so that it need not exist where this branch is dropped.
    return std::shared_ptr<Node>(new Node(call), [](Node* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Node>(call);
  }
}

at::Tensor run_below_autograd(c10::DispatchKeySet keys, const Call& call) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return redispatch(keys & c10::after_ADInplaceOrView_keyset, call);
}

at::Tensor run_and_record(c10::DispatchKeySet keys, const Call& call) {
  // The operands are saved first. Activation checkpointing stops its recomputation at the last
  // tensor saved, and so skips a block's last product.
  const auto node = make_node<GemmBackward>(call);
  at::Tensor result = run_below_autograd(keys, call);
  node->record(call);
  autograd::set_history(result, node);
  return result;
}

at::Tensor run_with_autograd(c10::DispatchKeySet keys, const Call& call) {
  at::Tensor result = autograd::compute_requires_grad(call.a, call.b, call.c)
                          ? run_and_record(keys, call)
                          : run_below_autograd(keys, call);
  if (tangent_of(call.a).defined() || tangent_of(call.b).defined() ||
      tangent_of(call.c).defined()) {
    result._set_fw_grad(result_tangent(call, result), kForwardLevel, /*is_inplace_op=*/false);
  }
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(mygemm, Autograd, library) { implement_operators<run_with_autograd>(library); }

}  // namespace mygemm::binding
