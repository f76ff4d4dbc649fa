// Whether to take a product that the caller would otherwise give to the vendor's library.
#pragma once

#include "core/device.h"
#include "core/options.h"
#include "core/problem.h"

namespace mygemm::planner {

/// Whether speed is beside the point, since the vendor's library cannot give what is asked.
bool must_route(const Problem& problem, const Options& options);

/// Null if we keep up, or else why not, as a string literal. It needs no plan, so declining is
/// free.
const char* reason_to_decline(const Problem& problem, const Device& device, const Options& options);

/// Likewise, for an fp8 product whose caller lets the Tensor Cores keep the whole sum. It is asked
/// first.
const char* reason_to_decline_fast_sums(const Problem& problem);

}  // namespace mygemm::planner
