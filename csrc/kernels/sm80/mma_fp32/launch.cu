// Hands a launch to the kernels of its dtype.
#include "kernels/launch.h"

namespace mygemm::mma_fp32 {

void launch(const Launch& launch) {
  is_complex(launch.problem.dtype()) ? launch_dtype<DType::c64>(launch)
                                     : launch_dtype<DType::f32>(launch);
}

}  // namespace mygemm::mma_fp32
