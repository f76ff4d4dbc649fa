// What the cost model leaves out, such as which blocks meet in L2: a small network, fitted to the
// model's errors on the kept timings. It speaks only for the plans of a shortlist, near which
// something was timed.
#pragma once

#include <array>

#include "core/device.h"
#include "core/plan.h"
#include "core/problem.h"

namespace mygemm::planner {

using Features = std::array<float, 36>;

/// All that the network is told, beside the variant. `problem` is transposed if the plan is, and
/// the plan holds the cost model's estimate.
Features features_of(const Problem& problem, const Plan& plan, const Device& device);

/// The time to expect, over that estimate.
double correction(const Problem& problem, const Plan& plan, const Device& device);

}  // namespace mygemm::planner
