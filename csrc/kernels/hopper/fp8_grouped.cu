#include "kernels/hopper/instances.cuh"

namespace mygemm::hopper {

template void launch_instance<DType::e4m3, Unit::grouped>(const Prepared&);

}  // namespace mygemm::hopper
