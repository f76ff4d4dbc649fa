#include "kernels/hopper/kernel.cuh"
#include "kernels/launch.h"

namespace mygemm::hopper {

void launch_bf16(const Launch& launch) { launch_variant<__nv_bfloat16>(launch); }

}  // namespace mygemm::hopper
