// Hands a launch to the kernels of its dtype.
#include "kernels/launch.h"

#include "kernels/common/dispatch.cuh"

namespace mygemm::tiled {

void launch(const Launch& launch) {
  dispatch_dtype(launch.problem.dtype(), [&](auto dtype) { launch_dtype<dtype.value>(launch); });
}

}  // namespace mygemm::tiled
