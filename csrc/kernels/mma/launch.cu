// Hands a launch to the kernels of its dtype.
#include "kernels/mma/launch.h"

#include <iterator>

#include "kernels/common/dispatch.cuh"
#include "kernels/mma/spec.h"

namespace mygemm::mma {

void launch(const Launch& launch) {
  dispatch_index<std::size(kAllDTypes)>(static_cast<int>(launch.problem.dtype()), [&](auto index) {
    if constexpr (takes(kAllDTypes[index])) launch_dtype<kAllDTypes[index]>(launch);
  });
}

}  // namespace mygemm::mma
