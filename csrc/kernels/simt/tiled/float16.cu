// The tiled kernels for the 16-bit floats.
#include "kernels/simt/tiled/kernel.cuh"

namespace mygemm::tiled {

template void launch_dtype<DType::f16>(const Launch&);
template void launch_dtype<DType::bf16>(const Launch&);

}  // namespace mygemm::tiled
