// Finds every plan that can run a problem, and prices it.
#pragma once

#include <functional>
#include <optional>

#include "core/device.h"
#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"
#include "planner/sum_order.h"

namespace mygemm::planner {

struct Findings {
  std::function<void(const Plan&)> accept;
  /// Called for each variant that has no plan, if set.
  std::function<void(Family, int variant, const char* reason)> refuse;
};

/// `problem` is not empty. With an `order`, only the plans that follow it are accepted.
void search(const Problem& problem, const Device& device, const Options& options,
            const std::optional<SumOrder>& order, const Findings& findings);

}  // namespace mygemm::planner
