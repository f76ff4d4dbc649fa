#include "kernels/hopper/instances.cuh"

namespace mygemm::hopper {

template void launch_instance<DType::bf16, Unit::grouped>(const Prepared&);

}  // namespace mygemm::hopper
