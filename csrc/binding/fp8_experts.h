// The products of a layer of experts in block-scaled e4m3, by the recipe of fp8_layers.cpp. Each
// stands in for the function of that name in expert_layer.cpp. The layer has no biases.
#pragma once

#include <utility>

#include "binding/expert_layer.h"

namespace mygemm::binding::fp8_experts {

std::pair<at::Tensor, at::Tensor> expert_rows(const ExpertCall& call, const Sorted& sorted,
                                              bool keep);

GateGradients through_down(const ExpertBackwardCall& call, const at::Tensor& grad,
                           ExpertGradients& gradients);

void through_gate_up(const ExpertBackwardCall& call, const at::Tensor& grad_factors,
                     ExpertGradients& gradients);

}  // namespace mygemm::binding::fp8_experts
