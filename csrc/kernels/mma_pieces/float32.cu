// The kernels for float32.
#include "kernels/mma_pieces/kernel.cuh"

namespace mygemm::mma_pieces {

template void launch_dtype<DType::f32>(const Launch&);

}  // namespace mygemm::mma_pieces
