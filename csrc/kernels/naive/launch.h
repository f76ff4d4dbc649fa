// Starts the naive kernel.
#pragma once

#include "kernels/common/launch.h"

namespace mygemm::naive {

void launch(const Launch& launch);

}  // namespace mygemm::naive
