// Finds every plan that can run a problem, and prices it.
#pragma once

#include <functional>
#include <string_view>

#include "core/device.h"
#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"
#include "planner/constants.h"

namespace mygemm::planner {

struct Findings {
  std::function<void(const Plan&)> accept;
  /// Called for each variant that has no plan, if set.
  std::function<void(Family, int variant, const char* reason)> refuse;
};

/// `problem` is not empty. `constants` is an argument so that it can be fitted to measurements.
void search(const Problem& problem, const Device& device, const Options& options,
            const Findings& findings, const Constants& constants = fitted_constants());

}  // namespace mygemm::planner
