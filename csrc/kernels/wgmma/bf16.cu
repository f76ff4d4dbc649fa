#include "kernels/wgmma/kernel.cuh"
#include "kernels/wgmma/launch.h"

namespace mygemm::wgmma {

void launch_bf16(const Launch& launch) { launch_variant<__nv_bfloat16>(launch); }

}  // namespace mygemm::wgmma
