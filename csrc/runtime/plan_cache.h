// Remembers plans for all threads: making one takes longer than launching it.
#pragma once

#include "core/device.h"
#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"
#include "runtime/gemm.h"

namespace mygemm::runtime {

struct Decision {
  Device device;
  Plan plan;
};

/// What describe_device and planner::choose answer. Both depend on nothing but their arguments, so
/// the cache cannot change a result.
Decision decide(const Problem& problem, const Options& options, const Context& context);

}  // namespace mygemm::runtime
