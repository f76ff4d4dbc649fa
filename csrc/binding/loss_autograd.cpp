// linear_cross_entropy has first derivatives, in reverse mode. Any other raises.
#include <ATen/TensorSubclassLikeUtils.h>
#include <torch/csrc/autograd/functions/basic_ops.h>

#include <string>

#include "binding/backward.h"
#include "binding/loss.h"
#include "binding/loss_steps.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

/// sums * factor, rounded once.
Tensor rounded_product(const Tensor& sums, const Tensor& factor, at::ScalarType dtype) {
  // The step saves a pass and a wide copy, but takes only plain tensors. A compiler fuses these.
  if (at::areAnyTensorSubclassLike({sums, factor}) || is_differentiated(sums) ||
      is_differentiated(factor) || factor._is_zerotensor()) {
    return sums.mul(factor).to(dtype);
  }
  return sum_of_scaled({sums, factor}, {}, sums.new_empty(sums.sizes(), dtype));
}

/// From the sums that the forward pass made. They stay as they are, for another backward pass.
variable_list gradients_from_sums(const Tensor& grad, Wanted wanted, const Tensor& unit,
                                  const Tensor& of_x, const Tensor& of_weight,
                                  const Tensor& of_bias, at::ScalarType dtype) {
  const Tensor factor = grad.mul(unit);
  variable_list gradients{of_x, of_weight, of_bias};
  for (std::size_t input = 0; input < gradients.size(); ++input) {
    gradients[input] = wanted[input] ? rounded_product(gradients[input], factor, dtype) : Tensor();
  }
  return gradients;
}

/// From the inputs, by a second pass.
variable_list gradients_from_inputs(const Tensor& grad, Wanted wanted, const Tensor& x,
                                    const Tensor& weight, const Tensor& target, const Tensor& bias,
                                    const std::string& reduction, std::int64_t ignore_index,
                                    double smoothing) {
  const auto [loss, unit, sums] =
      dispatch_loss({x,
                     weight,
                     target,
                     bias,
                     reduction_of(reduction),
                     ignore_index,
                     smoothing,
                     grad.expand_symint(target.sym_sizes()),
                     {wanted[kInputA], wanted[kInputB], wanted[kInputC]}});
  return gradients_from_sums(unit.new_ones({}), wanted, unit, sums[kInputA], sums[kInputB],
                             sums[kInputC], x.scalar_type());
}

/// With this history a second derivative raises, where it could otherwise come out as zero.
void forbid_derivatives(const LossCall& call, const LossResult& result) {
  const auto node = make_node<autograd::Error>(
      "mygemm::linear_cross_entropy has no second derivative",
      autograd::collect_next_edges(call.x, call.weight, call.bias, call.grad_losses));
  for (const Tensor& sums : result.sums) {
    if (sums.defined()) autograd::set_history(sums, node);
  }
  CreationHooks<HeldNode>::fire(node);
}

template <auto kGradients, class... Values>
void record_loss(const char* name, const LossCall& call, const Tensor& loss,
                 const Values&... values) {
  const auto node = make_node<Backward<kGradients>>(name, call.x, call.weight, call.bias);
  node->save(values...);
  autograd::set_history(loss, node);
  CreationHooks<HeldNode>::fire(node);
}

LossResult loss_with_autograd(c10::DispatchKeySet keys, const LossCall& call) {
  TORCH_CHECK_NOT_IMPLEMENTED(!has_tangent(call.x, call.weight, call.bias, call.grad_losses),
                              "mygemm::linear_cross_entropy has no forward-mode derivative");
  LossResult result = below_autograd(
      [&] { return redispatch_loss(keys & c10::after_ADInplaceOrView_keyset, call); });
  if (!autograd::compute_requires_grad(call.x, call.weight, call.bias, call.grad_losses))
    return result;
  forbid_derivatives(call, result);
  if (call.grad_losses.defined()) return result;  // A backward pass, which has no use for the loss.

  const auto& [loss, unit, sums] = result;
  const InputMask needed{needs_gradient(call.x), needs_gradient(call.weight),
                         needs_gradient(call.bias)};
  if (call.wanted == needed) {
    record_loss<gradients_from_sums>("MygemmCrossEntropyBackward", call, loss, unit, sums[kInputA],
                                     sums[kInputB], sums[kInputC], call.x.scalar_type());
  } else {
    // The loss is not reduced, or the call comes from a graph that was traced without gradients.
    record_loss<gradients_from_inputs>(
        "MygemmCrossEntropyRecomputeBackward", call, loss, call.x, call.weight, call.target,
        call.bias, std::string(reduction_name(call.reduction)), call.ignore_index, call.smoothing);
  }
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(mygemm, Autograd, library) {
  library.impl("_cross_entropy_sums", TORCH_FN(enter_loss<loss_with_autograd>));
}

}  // namespace mygemm::binding
