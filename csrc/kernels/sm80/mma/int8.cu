// The mma kernels for int8.
#include "kernels/sm80/mma/kernel.cuh"

namespace mygemm::mma {

template void launch_dtype<DType::i8>(const Launch&);

}  // namespace mygemm::mma
