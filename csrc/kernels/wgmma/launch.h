#pragma once

#include "kernels/common/launch.h"

namespace mygemm::wgmma {

void launch(const Launch& launch);

// One translation unit each, so that they compile side by side.
void launch_f16(const Launch& launch);
void launch_bf16(const Launch& launch);

}  // namespace mygemm::wgmma
