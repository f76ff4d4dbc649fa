// The argument checks of `experts`, for every device, Meta included.
#pragma once

#include <optional>
#include <string_view>

#include "binding/expert_layer.h"

namespace mygemm::binding {

/// Raises a ValueError for options that are not valid, or do not go together.
Gate gate_of(std::string_view activation, bool interleaved, std::optional<double> limit,
             double alpha);

/// The activation's name, as gate_of takes it.
std::string_view activation_name(const Gate& gate);

/// Raises a RuntimeError for tensors that do not fit. Symbolic sizes stay symbolic.
void check_arguments(const ExpertCall& call);

/// Raises if a tensor lacks memory. It may lose that between the two passes.
void check_memory(const ExpertCall& call);
void check_memory(const ExpertBackwardCall& call);

}  // namespace mygemm::binding
