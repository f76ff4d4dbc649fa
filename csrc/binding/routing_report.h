// Counts the products that routing has taken and declined.
#pragma once

#include <optional>

#include "core/plan.h"
#include "core/problem.h"

namespace mygemm::binding {

struct Verdict {
  const char* reason;        ///< Why the call is left to aten, as a string literal; or null.
  std::optional<Plan> plan;  ///< Empty on the CPU, for quantised weights, and if declined.
};

/// From any thread. `name` is a string literal.
void record_verdict(const char* name, const Problem& problem, const Verdict& verdict);

}  // namespace mygemm::binding
