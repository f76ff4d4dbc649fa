#include "kernels/hopper/instances.cuh"

namespace mygemm::hopper {

template void launch_instance<DType::f16, /*kIsGrouped=*/true>(const Prepared&);

}  // namespace mygemm::hopper
