// The kernels for float32.
#include "kernels/sm80/mma_direct/kernel.cuh"

namespace mygemm::mma_direct {

template void launch_dtype<DType::f32>(const Launch&);

}  // namespace mygemm::mma_direct
