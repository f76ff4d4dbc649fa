// Says how much of a layer one product should do.
#pragma once

#include "core/device.h"
#include "core/options.h"
#include "core/problem.h"

namespace mygemm::planner {

/// Whether a product that gathers A, gates or scales groups, decodes B, or has block scales or
/// extras has a plan, and gains by it. If not, the caller does that work in a pass of its own.
bool should_fuse(const Problem& problem, const Device& device, const Options& options);

}  // namespace mygemm::planner
