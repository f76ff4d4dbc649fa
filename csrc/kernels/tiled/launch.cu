// Hands a launch to the kernels of its dtype.
#include "kernels/tiled/launch.h"

#include <iterator>

#include "kernels/common/dispatch.cuh"

namespace mygemm::tiled {

void launch(const Launch& launch) {
  dispatch_index<std::size(kAllDTypes)>(static_cast<int>(launch.problem.dtype()), [&](auto index) {
    launch_dtype<kAllDTypes[index]>(launch);
  });
}

}  // namespace mygemm::tiled
