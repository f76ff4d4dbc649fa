#pragma once

#include "kernels/common/launch.h"

namespace mygemm::bytes {

/// Writes the planes of A and of B, in one launch. A null destination leaves that operand out.
void launch(const Launch& launch, void* planes_a, void* planes_b);

}  // namespace mygemm::bytes
