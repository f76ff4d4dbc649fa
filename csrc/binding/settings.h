// Joins a call's keywords with the settings of the process.
#pragma once

#include <string_view>

#include "binding/call.h"
#include "core/options.h"

namespace mygemm::binding {

/// Throws std::invalid_argument, listing the choices, for an unknown name.
Precision parse_precision(std::string_view name);

/// Reads the settings anew on each call. The result borrows the call's kernel name.
Options options_of(const Call& call);

}  // namespace mygemm::binding
