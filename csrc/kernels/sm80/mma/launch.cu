// Hands a launch to the kernels of its dtype.
#include "kernels/launch.h"

#include "kernels/common/dispatch.cuh"
#include "kernels/sm80/mma/spec.h"

namespace mygemm::mma {

void launch(const Launch& launch) {
  dispatch_dtype(launch.problem.dtype(), [&](auto dtype) {
    if constexpr (takes(dtype.value)) launch_dtype<dtype.value>(launch);
  });
}

}  // namespace mygemm::mma
