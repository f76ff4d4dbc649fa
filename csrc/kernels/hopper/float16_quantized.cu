#include "kernels/hopper/instances.cuh"

namespace mygemm::hopper {

template void launch_instance<DType::f16, Unit::quantized>(const Prepared&);

}  // namespace mygemm::hopper
