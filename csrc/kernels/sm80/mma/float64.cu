// The mma kernels for float64.
#include "kernels/sm80/mma/kernel.cuh"

namespace mygemm::mma {

template void launch_dtype<DType::f64>(const Launch&);

}  // namespace mygemm::mma
