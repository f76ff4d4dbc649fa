// The derivatives of alpha * a @ b + beta * c. They are written with our own operators, through
// the dispatcher, so they can be differentiated, batched and traced in turn.
#pragma once

#include <c10/core/GradMode.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "binding/call.h"

namespace mygemm::binding {

/// The order of a node's edges, and of the gradients that it returns.
enum Input : std::uint8_t { kInputA, kInputB, kInputC, kInputCount };

using InputMask = std::array<bool, kInputCount>;

/// What the backward pass keeps of a call, beside the operands. A forced kernel is not kept: it
/// may be unable to run the gradients' shapes.
struct ForwardRecord {
  at::Scalar alpha;
  at::Scalar beta;
  std::optional<std::string> precision;
  bool column_major_a = false;
  bool column_major_b = false;
  bool cuts_n = false;

  /// Of a call that has passed the argument check.
  static ForwardRecord of(const Call& call);
};

/// Only speed rests on the answer, so it may be false where sizes depend on data.
bool is_column_major(const at::Tensor& matrix);

/// The sum of each group's rows or columns. As a product with ones it is added in a fixed order,
/// which index_add's atomics would not be.
at::Tensor gradient_of_group_bias(const at::Tensor& grad, const at::Tensor& offs, bool cuts_n);

/// Reverse mode. An operand may be undefined unless the other's gradient is wanted. C's gradient
/// has the result's shape and dtype; the autograd engine sums and converts it. With
/// `offs` the product is grouped, and its bias's gradient is summed already.
std::vector<at::Tensor> input_gradients(const at::Tensor& grad, const at::Tensor& a,
                                        const at::Tensor& b, const at::Tensor& offs,
                                        const ForwardRecord& forward, InputMask wanted);

/// Forward mode, for a call of which at least one input has a tangent.
at::Tensor result_tangent(const Call& call, const at::Tensor& result);

/// PyTorch has one level of forward mode; torch.func nests it by wrapping tensors.
inline constexpr std::uint64_t kForwardLevel = 0;

inline const at::Tensor& tangent_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor._fw_grad(kForwardLevel) : kNoTensor;
}

template <class... Tensors>
bool has_tangent(const Tensors&... tensors) {
  return (tangent_of(tensors).defined() || ...);
}

inline bool needs_gradient(const at::Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() && c10::GradMode::is_enabled();
}

inline bool is_differentiated(const at::Tensor& tensor) {
  return needs_gradient(tensor) || tangent_of(tensor).defined();
}

}  // namespace mygemm::binding
