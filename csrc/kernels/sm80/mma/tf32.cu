// The mma kernels for float32, rounded to tf32.
#include "kernels/sm80/mma/kernel.cuh"

namespace mygemm::mma {

template void launch_dtype<DType::f32>(const Launch&);

}  // namespace mygemm::mma
