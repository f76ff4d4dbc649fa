// Whether to take a product that the caller would otherwise give to the vendor's library. Taking it
// must never cost time, so the answer is no wherever we have no kernel known to keep up.
#pragma once

#include "core/device.h"
#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"

namespace mygemm::planner {

/// Whether speed is beside the point, since the vendor's library cannot give what is asked.
bool must_route(const Problem& problem, const Options& options);

/// Null if we keep up, or else why not, as a string literal. Ask first with no plan: most reasons
/// need none, and a product declined for one of those is spared the planning.
const char* reason_to_decline(const Problem& problem, const Device& device, const Options& options,
                              const Plan* plan);

}  // namespace mygemm::planner
