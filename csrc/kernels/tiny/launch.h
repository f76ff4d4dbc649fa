#pragma once

#include "kernels/common/launch.h"

namespace mygemm::tiny {

void launch(const Launch& launch);

}  // namespace mygemm::tiny
