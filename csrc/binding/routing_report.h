// Counts the products that routing has taken and declined.
#pragma once

#include <c10/core/Device.h>

#include "core/options.h"
#include "core/problem.h"

namespace mygemm::binding {

struct Verdict {
  const char* reason;  ///< Why the call is left to aten, as a string literal; or null.
  c10::Device device;
  Options options;  ///< They name no kernel.
};

/// From any thread. `name` is a string literal.
void record_verdict(const char* name, const Problem& problem, const Verdict& verdict);

}  // namespace mygemm::binding
