// The cost model of the product of pieces, with the kernels that run before and after it, and of
// the recast step.
#pragma once

#include "planner/cost.h"

namespace mygemm::planner {

CostFunction pieces_cost;

/// The plan's recast step, if it has one, on one panel.
double recast_cost(const Problem& panel, const Plan& plan, const Device& device);

}  // namespace mygemm::planner
