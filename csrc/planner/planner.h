// Chooses how a product runs. Pure: the answer depends on the arguments alone.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/device.h"
#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"

namespace mygemm::planner {

/// The plan with the least estimated time. Throws std::invalid_argument, with the reason, if the
/// options rule out every plan.
Plan choose(const Problem& problem, const Device& device, const Options& options);

/// The same, or nothing if there is no plan. An unknown Options::kernel still throws.
std::optional<Plan> try_choose(const Problem& problem, const Device& device,
                               const Options& options);

struct Candidate {
  std::string name;  ///< As Options::kernel, selects exactly this plan.
  Plan plan;
};

struct Refusal {
  std::string kernel;  ///< A family or a variant.
  std::string reason;
};

struct Explanation {
  std::string family;                 ///< Of the chosen plan.
  std::string summary;                ///< The chosen plan's steps and why it won, in words.
  std::vector<Candidate> candidates;  ///< Fastest first, so the chosen plan leads.
  std::vector<Refusal> refusals;
};

/// What `choose` would answer, with everything that it weighed. Throws as `choose` does.
Explanation explain(const Problem& problem, const Device& device, const Options& options);

/// Every family, each followed by its variants ("tiled", "tiled_128x128", ...).
std::vector<std::string> kernel_names();

/// Throws std::invalid_argument, listing the choices, unless `name` can be Options::kernel.
void check_kernel_name(std::string_view name);

}  // namespace mygemm::planner
