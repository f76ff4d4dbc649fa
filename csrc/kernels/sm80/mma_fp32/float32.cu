// The kernels for float32.
#include "kernels/sm80/mma_fp32/kernel.cuh"

namespace mygemm::mma_fp32 {

template void launch_dtype<DType::f32>(const Launch&);

}  // namespace mygemm::mma_fp32
