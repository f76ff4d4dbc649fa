// The mma kernels for bfloat16.
#include "kernels/mma/kernel.cuh"

namespace mygemm::mma {

template void launch_dtype<DType::bf16>(const Launch&);

}  // namespace mygemm::mma
