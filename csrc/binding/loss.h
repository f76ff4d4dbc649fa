// Carries linear_cross_entropy into and out of PyTorch's dispatcher.
//
// It comes down to one private operator, `_cross_entropy_sums`, which returns a LossResult. A
// compiler sees that one, and nothing inside.
#pragma once

#include <optional>
#include <string_view>
#include <tuple>

#include "binding/loss_layer.h"
#include "binding/operators.h"

namespace mygemm::binding {

inline constexpr const char* kLossName = "linear_cross_entropy";

/// Raises a ValueError, listing the choices, for an unknown name.
LossReduction reduction_of(std::string_view name);
std::string_view reduction_name(LossReduction reduction);

/// Runs the call through every layer, as a user's call would, or through those in `keys` alone.
LossResult dispatch_loss(const LossCall& call);
LossResult redispatch_loss(c10::DispatchKeySet keys, const LossCall& call);

/// Makes a kernel for the private operator.
template <LossResult (*kLayer)(c10::DispatchKeySet, const LossCall&)>
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> enter_loss(
    c10::DispatchKeySet keys, const at::Tensor& x, const at::Tensor& weight,
    const at::Tensor& target, const std::optional<at::Tensor>& bias, std::string_view reduction,
    std::int64_t ignore_index, double smoothing, const std::optional<at::Tensor>& grad_losses,
    InputMask wanted) {
  const auto [loss, unit, sums] =
      kLayer(keys, {x, weight, target, tensor_or_none(bias), reduction_of(reduction), ignore_index,
                    smoothing, tensor_or_none(grad_losses), wanted});
  return {loss, unit, sums[kInputA], sums[kInputB], sums[kInputC]};
}

}  // namespace mygemm::binding
