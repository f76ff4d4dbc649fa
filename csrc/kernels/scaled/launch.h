#pragma once

#include "kernels/common/launch.h"

namespace mygemm::scaled {

/// Takes any scaled product on any GPU, and needs no scratch memory.
void launch_naive(const Launch& launch);

}  // namespace mygemm::scaled
