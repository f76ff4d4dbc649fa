#include "kernels/wgmma/kernel.cuh"
#include "kernels/wgmma/launch.h"

namespace mygemm::wgmma {

void launch_f16(const Launch& launch) { launch_variant<__half>(launch); }

}  // namespace mygemm::wgmma
