#include "kernels/hopper/kernel.cuh"
#include "kernels/launch.h"

namespace mygemm::hopper {

void launch_f16(const Launch& launch) { launch_variant<__half>(launch); }

}  // namespace mygemm::hopper
