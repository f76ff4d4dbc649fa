#pragma once

#include "kernels/common/launch.h"

namespace mygemm::gemv {

void launch(const Launch& launch);

}  // namespace mygemm::gemv
