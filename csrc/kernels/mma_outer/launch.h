// Starts the outer-product kernel for Tensor Cores.
#pragma once

#include "kernels/common/launch.h"

namespace mygemm::mma_outer {

void launch(const Launch& launch);

}  // namespace mygemm::mma_outer
