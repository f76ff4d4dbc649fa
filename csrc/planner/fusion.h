// Says how much of a layer of experts one grouped product should do.
#pragma once

#include "core/device.h"
#include "core/problem.h"

namespace mygemm::planner {

/// Whether a grouped product that gathers A, or is gated, has a plan, and gains by it. If not, the
/// caller gathers or gates in a pass of its own.
bool should_fuse(const Problem& problem, const Device& device);

}  // namespace mygemm::planner
