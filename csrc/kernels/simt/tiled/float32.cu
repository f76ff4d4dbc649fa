// The tiled kernels for float32.
#include "kernels/simt/tiled/kernel.cuh"

namespace mygemm::tiled {

template void launch_dtype<DType::f32>(const Launch&);

}  // namespace mygemm::tiled
