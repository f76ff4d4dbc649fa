// The tiled kernels for dtypes of 8 and 16 bytes.
#include "kernels/simt/tiled/kernel.cuh"

namespace mygemm::tiled {

template void launch_dtype<DType::f64>(const Launch&);
template void launch_dtype<DType::c64>(const Launch&);
template void launch_dtype<DType::c128>(const Launch&);
template void launch_dtype<DType::i64>(const Launch&);

}  // namespace mygemm::tiled
