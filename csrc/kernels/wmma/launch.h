// Starts the wmma kernel.
#pragma once

#include "kernels/common/launch.h"

namespace mygemm::wmma {

void launch(const Launch& launch);

}  // namespace mygemm::wmma
