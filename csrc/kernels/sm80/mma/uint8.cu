// The mma kernels for uint8.
#include "kernels/sm80/mma/kernel.cuh"

namespace mygemm::mma {

template void launch_dtype<DType::u8>(const Launch&);

}  // namespace mygemm::mma
