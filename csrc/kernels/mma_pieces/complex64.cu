// The kernels for complex64.
#include "kernels/mma_pieces/kernel.cuh"

namespace mygemm::mma_pieces {

template void launch_dtype<DType::c64>(const Launch&);

}  // namespace mygemm::mma_pieces
