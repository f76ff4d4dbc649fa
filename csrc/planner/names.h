// A plan's name is its variant and its steps: "wgmma_128x64+transpose+pack_a+cluster4". A plan with
// no steps ends in "+plain", since the variant's name alone leaves the steps to the planner.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/plan.h"

namespace mygemm::planner {

std::string name_of(const Plan& plan);

/// The plans that a value of Options::kernel stands for.
struct Selection {
  enum class Scope : std::uint8_t { everything, family, variant, plan };

  Scope scope = Scope::everything;
  Plan plan;  ///< Filled in as far as the scope goes.
};

/// Throws std::invalid_argument, listing the choices, for an unknown name.
Selection parse_selection(std::string_view name);

}  // namespace mygemm::planner
