// The kernels for complex64.
#include "kernels/sm80/mma_fp32/kernel.cuh"

namespace mygemm::mma_fp32 {

template void launch_dtype<DType::c64>(const Launch&);

}  // namespace mygemm::mma_fp32
