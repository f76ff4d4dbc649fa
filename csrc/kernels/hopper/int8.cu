#include "kernels/hopper/instances.cuh"

namespace mygemm::hopper {

template void launch_instance<DType::i8>(const Prepared&);

}  // namespace mygemm::hopper
