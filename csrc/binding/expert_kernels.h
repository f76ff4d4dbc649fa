// The steps of expert_steps.h in our own kernels. Each answers nothing where it has none: off the
// GPU, in float64, or with a size of 0.
#pragma once

#include <optional>
#include <utility>

#include "binding/expert_steps.h"

namespace mygemm::binding::expert_kernels {

/// Nor for more than SortStep::kMostExperts.
std::optional<Sorted> sort_by_expert(const at::Tensor& index, std::int64_t experts);

// The next four also answer nothing where planner::should_fuse says so.

std::optional<at::Tensor> gathered_product(const at::Tensor& a, const Sorted& sorted,
                                           const at::Tensor& b, const at::Tensor& bias);

std::optional<at::Tensor> gathered_weight_gradient(const at::Tensor& a, const Sorted& sorted,
                                                   const at::Tensor& b, bool column_major);

std::optional<std::pair<at::Tensor, at::Tensor>> gated_product(const at::Tensor& x,
                                                               const Sorted& sorted,
                                                               const at::Tensor& gate_up,
                                                               const at::Tensor& bias,
                                                               const Gate& gate, bool keep);

/// gate_backward of gathered_product(grad, sorted, down), in that product's epilogue.
std::optional<GateGradients> backward_through_gate(const at::Tensor& grad, const at::Tensor& down,
                                                   const at::Tensor& factors,
                                                   const at::Tensor& weights, const Sorted& sorted,
                                                   const Gate& gate);

std::optional<at::Tensor> apply_gate(const at::Tensor& factors, const Gate& gate);

std::optional<GateGradients> gate_backward(const at::Tensor& grad_hidden, const at::Tensor& factors,
                                           const at::Tensor& weights, const Sorted& sorted,
                                           const Gate& gate);

std::optional<at::Tensor> combine(const at::Tensor& rows, const Sorted& sorted,
                                  const at::Tensor& weights);

}  // namespace mygemm::binding::expert_kernels
