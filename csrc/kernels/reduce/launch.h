#pragma once

#include "kernels/common/launch.h"

namespace mygemm::reduce {

/// Finishes `launch` from its schedule's slices, laid out as partial_sums(launch.problem).
void launch(const Launch& launch, const void* partials);

}  // namespace mygemm::reduce
