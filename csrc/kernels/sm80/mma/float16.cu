// The mma kernels for float16.
#include "kernels/sm80/mma/kernel.cuh"

namespace mygemm::mma {

template void launch_dtype<DType::f16>(const Launch&);

}  // namespace mygemm::mma
