#include "kernels/hopper/instances.cuh"

namespace mygemm::hopper {

template void launch_instance<DType::f32>(const Prepared&);

}  // namespace mygemm::hopper
