// What the two cost models of the Hopper kernel share: that of 16-bit operands, in cost_wgmma.cpp,
// and that of the other formats, in cost_formats.cpp.
#pragma once

#include "planner/cost.h"

namespace mygemm::planner {

/// One launch, without its tail.
CostFunction format_launch_cost;

/// Cycles from a cluster's last multiply to its last store.
double cluster_sum_cycles(const Problem& problem, const Schedule& schedule,
                          const WgmmaConstants& c);

}  // namespace mygemm::planner
