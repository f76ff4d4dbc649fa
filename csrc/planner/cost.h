// The cost model: an estimate, in microseconds, of each kernel's time on a problem.
#pragma once

#include "core/device.h"
#include "core/plan.h"
#include "core/problem.h"
#include "planner/constants.h"

namespace mygemm::planner {

using CostFunction = double(const Problem&, const Schedule&, const Device&, const Constants&);

CostFunction naive_cost;
CostFunction tiled_cost;
CostFunction tiny_cost;
CostFunction gemv_cost;
CostFunction outer_cost;
CostFunction wmma_cost;
CostFunction mma_cost;
CostFunction mma_fp32_cost;
CostFunction mma_outer_cost;
CostFunction wgmma_cost;

/// Packing a panel's 16-bit operands.
double pack_cost(const Problem& panel, const Plan& plan, const Device& device,
                 const Constants& constants);

/// All of a plan's kernels, on one panel. `seen` is its kernel_problem.
double panel_cost(const Problem& panel, const Problem& seen, const Plan& plan, const Device& device,
                  const Constants& constants);

}  // namespace mygemm::planner
