// The cost model: an estimate, in microseconds, of each kernel's time behind another kernel.
#pragma once

#include "core/device.h"
#include "core/plan.h"
#include "core/problem.h"
#include "planner/cost/constants.h"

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
CostFunction mma_direct_cost;
CostFunction wgmma_cost;

/// A grouped product, whose offsets are not known.
double grouped_cost(const Problem& problem, const Plan& plan, const Device& device,
                    const Constants& constants);

/// A product with a quantised weight, grouped or not, as the kernel sees it.
double quantized_cost(const Problem& problem, const Plan& plan, const Device& device);

/// All of a plan's kernels, on every panel of `problem`. `panel` is the first, and `seen` its
/// kernel_problem.
double plan_cost(const Problem& problem, const Problem& panel, const Problem& seen,
                 const Plan& plan, const Device& device, const Constants& constants);

}  // namespace mygemm::planner
