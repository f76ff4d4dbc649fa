#pragma once

#include "kernels/common/launch.h"

namespace mygemm::recast {

/// Writes the copies that conversion_of_a and conversion_of_b describe, and returns the operands of
/// converted(launch.problem).
Operands launch(const Launch& launch, void* scratch_a, void* scratch_b);

}  // namespace mygemm::recast
