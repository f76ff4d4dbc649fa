// An autograd node made of one function, for operators whose backward pass needs nothing more.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <bitset>
#include <cstdint>
#include <mutex>
#include <string>
#include <tuple>
#include <type_traits>

#include "binding/nodes.h"

namespace mygemm::binding {

/// Whether each input's gradient is asked for, in the order of the node's edges.
using Wanted = std::bitset<8>;

/// kGradients takes the first output's gradient, what is wanted, and the values that were saved.
/// Each function needs a name of its own, by which compiled autograd calls it.
template <auto kGradients>
class Backward;

template <class... Values, variable_list (*kGradients)(const at::Tensor&, Wanted, Values...)>
class Backward<kGradients> final : public autograd::TraceableFunction {
 public:
  template <class... Inputs>
  explicit Backward(const char* name, const Inputs&... inputs)
      : TraceableFunction(autograd::collect_next_edges(inputs...)), name_(name) {}

  /// A tensor may be undefined, or an output whose history this node already is.
  void save(Values... values) { values_ = {keep(values)...}; }

  std::string name() const override { return name_; }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    for_each_tensor([](autograd::SavedVariable& tensor) { tensor.reset_data(); });
  }

  /// Everything on which the traced backward pass depends: the key of compiled autograd's cache.
  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    std::apply([&args](const auto&... values) { (collect(args, values), ...); }, values_);
  }

  variable_list apply_with_saved(const variable_list& grads,
                                 compiled::SwapSavedVariables& saved) override {
    for_each_tensor([&saved](autograd::SavedVariable& tensor) { saved.before(tensor); });
    const std::int64_t edges = num_outputs();
    const auto bits = static_cast<std::int64_t>(wanted().to_ulong());
    variable_list gradients = std::apply(
        [&](const auto&... values) {
          return trace<from_packed>(*this, grads, saved, edges, bits, this->unpack(values)...);
        },
        values_);
    for_each_tensor([&saved](autograd::SavedVariable& tensor) { saved.after(tensor); });
    return gradients;
  }

 protected:
  variable_list apply(variable_list&& grads) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!grads[0].defined()) return variable_list(num_outputs());
    return std::apply(
        [&](const auto&... values) {
          return kGradients(grads[0], wanted(), this->unpack(values)...);
        },
        values_);
  }

 private:
  struct Saved {
    autograd::SavedVariable tensor;
    bool is_output = false;
  };

  template <class Value>
  using Kept = std::conditional_t<std::is_same_v<Value, at::Tensor>, Saved, Value>;

  template <class Value>
  Kept<Value> keep(const Value& value) const {
    if constexpr (std::is_same_v<Value, at::Tensor>) {
      const bool is_output = value.defined() && value.grad_fn().get() == this;
      return {autograd::SavedVariable(value, is_output), is_output};
    } else {
      return value;
    }
  }

  template <class Value>
  auto unpack(const Value& value) {
    if constexpr (std::is_same_v<Value, Saved>) {
      return value.tensor.unpack(getptr());
    } else {
      return value;
    }
  }

  template <class Value>
  static void collect(compiled::CompiledNodeArgs& args, const Value& value) {
    if constexpr (std::is_same_v<Value, Saved>) {
      args.collect(value.tensor, value.is_output);
    } else {
      args.collect(value);
    }
  }

  template <class Visit>
  void for_each_tensor(const Visit& visit) {
    const auto visit_if_tensor = [&](auto& value) {
      if constexpr (std::is_same_v<decltype(value), Saved&>) visit(value.tensor);
    };
    std::apply([&](auto&... values) { (visit_if_tensor(values), ...); }, values_);
  }

  Wanted wanted() const {
    Wanted result;
    for (std::size_t i = 0; i < num_outputs(); ++i) result[i] = task_should_compute_output(i);
    return result;
  }

  /// The backward pass as compiled autograd calls it, with what apply_with_saved has packed.
  static variable_list from_packed(const variable_list& grads, const autograd::ivalue_list& list) {
    compiled::PackedArgs packed(list);
    const auto edges = packed.unpack<std::int64_t>();
    if (!grads[0].defined()) return variable_list(edges);
    // Braces evaluate from left to right.
    return std::apply(kGradients, std::tuple{grads[0], Wanted(packed.unpack<std::int64_t>()),
                                             packed.unpack<std::decay_t<Values>>()...});
  }

  const char* name_;
  std::tuple<Kept<std::decay_t<Values>>...> values_;
};

/// Calls `run` with no history recorded for whatever it dispatches.
template <class Run>
auto below_autograd(const Run& run) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return run();
}

/// For `save`: the tensor, or none if no gradient will need it.
inline at::Tensor only_if(bool is_needed, const at::Tensor& tensor) {
  return is_needed ? tensor : at::Tensor();
}

}  // namespace mygemm::binding
