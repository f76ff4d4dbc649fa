// The mma kernels for bfloat16.
#include "kernels/sm80/mma/kernel.cuh"

namespace mygemm::mma {

template void launch_dtype<DType::bf16>(const Launch&);

}  // namespace mygemm::mma
