// Computes scaled_mm and scaled_grouped_mm, below the dispatcher.
#pragma once

#include "binding/call.h"

namespace mygemm::binding {

/// As `multiply`, for an `out` that can be written directly.
at::Tensor multiply_scaled(const Call& call, const at::Tensor& out);

/// The problem that a checked call comes to, once its batch is folded into M and its groups are
/// K-major. Nothing is copied to find it.
Problem scaled_problem(const Call& call);

/// Whether that problem's operands go to float32 first, for want of a kernel on the call's device.
bool dequantizes(const Call& call, const Problem& problem);

}  // namespace mygemm::binding
