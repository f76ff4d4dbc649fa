// A linear layer and its cross-entropy, with their gradients, below the dispatcher.
//
// T tokens of H values each have V logits. Nothing synchronises, and no shape depends on data.
// "Wide" is float32, or float64 for a layer of that dtype.
#pragma once

#include <array>
#include <cstdint>

#include "binding/derivatives.h"

namespace mygemm::binding {

enum class LossReduction : std::uint8_t { none, mean, sum };

/// One pass over the tokens. Like a Call, it borrows its tensors.
struct LossCall {
  const at::Tensor& x;       ///< (..., H)
  const at::Tensor& weight;  ///< (V, H)
  const at::Tensor& target;  ///< (...)
  const at::Tensor& bias;    ///< (V), or undefined.
  LossReduction reduction;
  std::int64_t ignore_index;
  double smoothing;
  const at::Tensor& grad_losses;  ///< (...): each token's weight in the gradients; undefined for 1.
  InputMask wanted;               ///< Of x, weight and bias.
};

/// All wide. Each gradient is its sums times `unit`, which leaves the rounding to whoever knows the
/// loss's own gradient.
struct LossResult {
  at::Tensor loss;
  at::Tensor unit;                           ///< A scalar.
  std::array<at::Tensor, kInputCount> sums;  ///< Undefined unless wanted.
};

/// Of a call that has passed the checks.
LossResult cross_entropy(const LossCall& call);

}  // namespace mygemm::binding
