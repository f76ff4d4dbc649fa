// The mma kernels for uint8.
#include "kernels/mma/kernel.cuh"

namespace mygemm::mma {

template void launch_dtype<DType::u8>(const Launch&);

}  // namespace mygemm::mma
