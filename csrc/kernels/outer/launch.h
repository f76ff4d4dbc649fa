// Starts the outer-product kernel.
#pragma once

#include "kernels/common/launch.h"

namespace mygemm::outer {

void launch(const Launch& launch);

}  // namespace mygemm::outer
