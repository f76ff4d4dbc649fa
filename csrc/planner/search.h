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

/// The same among the plans on the problem's shortlist, with their estimates corrected. There is no
/// such list for a choice that is confined, or on a GPU that was not timed.
void search_shortlist(const Problem& problem, const Device& device, const Options& options,
                      const std::function<void(const Plan&)>& accept);

/// Splitting K through scratch is tried for so many waves of blocks.
inline constexpr double kSplitWaves[] = {0.25, 0.5, 1, 2, 3, 4};

/// The slices that come nearest to that. `problem` is as the plan's kernel sees it.
int slices_for(double waves, const Problem& problem, const Plan& plan, const Device& device);

}  // namespace mygemm::planner
