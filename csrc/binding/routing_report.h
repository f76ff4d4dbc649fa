// Counts the products that routing has taken and declined.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>

#include "core/options.h"
#include "core/problem.h"

namespace mygemm::binding {

/// Whether a tuning file was asked about a call, and its answer followed.
enum class Lookup : std::uint8_t { none, miss, hit };

struct Verdict {
  const char* reason;  ///< Why the call is left to aten, as a string literal; or null.
  c10::Device device;
  Options options;  ///< They name a kernel only if a tuning file does.
  Lookup lookup = Lookup::none;
  double microseconds = 0;  ///< As that file has measured it, or else 0.
};

/// From any thread. `name` is a string literal.
void record_verdict(const char* name, const Problem& problem, const Verdict& verdict);

}  // namespace mygemm::binding
