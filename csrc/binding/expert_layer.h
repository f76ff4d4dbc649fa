// A layer of experts, forward and backward, below the dispatcher.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "binding/expert_steps.h"

namespace mygemm::binding {

/// One call of `experts`. Like a Call, it borrows its tensors. The biases may be undefined.
struct ExpertCall {
  const at::Tensor& x;             ///< (T, H)
  const at::Tensor& gate_up;       ///< (E, 2I, H)
  const at::Tensor& down;          ///< (E, H, I)
  const at::Tensor& index;         ///< (T, top_k)
  const at::Tensor& weights;       ///< (T, top_k)
  const at::Tensor& gate_up_bias;  ///< (E, 2I)
  const at::Tensor& down_bias;     ///< (E, H)
  Gate gate;
  /// The products are in block-scaled e4m3. The weights may then have another dtype than x.
  bool fp8 = false;
};

struct ExpertResult {
  at::Tensor y;
  at::Tensor factors;
  Sorted sorted;
};

/// The inputs that have a gradient, in the order of the node's edges.
enum ExpertInput : std::uint8_t {
  kX,
  kGateUp,
  kDown,
  kWeights,
  kGateUpBias,
  kDownBias,
  kExpertInputCount
};

using ExpertMask = std::array<bool, kExpertInputCount>;

/// Undefined where they are not wanted.
using ExpertGradients = std::array<at::Tensor, kExpertInputCount>;

/// Whether any of these gradients passes through the hidden values, and so through `down`.
constexpr bool needs_grad_hidden(const ExpertMask& wanted) {
  return wanted[kX] || wanted[kGateUp] || wanted[kGateUpBias] || wanted[kWeights];
}

/// One backward pass. An input may be undefined unless a gradient that is wanted needs it.
struct ExpertBackwardCall {
  const at::Tensor& grad;
  const at::Tensor& x;        ///< For gate_up's gradient.
  const at::Tensor& gate_up;  ///< For x's.
  const at::Tensor& down;     ///< If needs_grad_hidden.
  const at::Tensor& index;    ///< With down_bias, if there is one, for the router's weights'.
  const at::Tensor& weights;  ///< Always.
  const at::Tensor& down_bias;
  const at::Tensor& factors;
  Sorted sorted;
  Gate gate;
  bool column_major_gate_up;  ///< Each weight's gradient gets that weight's layout.
  bool column_major_down;
  std::optional<at::ScalarType> fp8_dtype;  ///< That of both weights, if the layer is in fp8.
  ExpertMask wanted;

  /// Unless needs_grad_hidden, only the weighted hidden values count, which do not depend on it.
  at::Tensor zero_grad_hidden() const {
    return grad.new_zeros({factors.size(0), factors.size(1) / 2});
  }
};

/// Of a call that has passed the checks. The factors are undefined unless `keep`.
ExpertResult expert_forward(const ExpertCall& call, bool keep);

ExpertGradients expert_backward(const ExpertBackwardCall& call);

}  // namespace mygemm::binding
