// The cost model of the product of pieces, with the kernels that run before and after it.
#pragma once

#include "planner/cost.h"

namespace mygemm::planner {

CostFunction pieces_cost;

}  // namespace mygemm::planner
