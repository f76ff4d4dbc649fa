// Hands a launch to the kernels of its dtype.
#include "kernels/launch.h"

namespace mygemm::mma_direct {

void launch(const Launch& launch) {
  if (launch.problem.dtype() == DType::f32) return launch_dtype<DType::f32>(launch);
  launch.problem.dtype() == DType::f16 ? launch_dtype<DType::f16>(launch)
                                       : launch_dtype<DType::bf16>(launch);
}

}  // namespace mygemm::mma_direct
