// The tiled kernels for integers that are summed in 32 bits.
#include "kernels/simt/tiled/kernel.cuh"

namespace mygemm::tiled {

template void launch_dtype<DType::i8>(const Launch&);
template void launch_dtype<DType::u8>(const Launch&);
template void launch_dtype<DType::i16>(const Launch&);
template void launch_dtype<DType::i32>(const Launch&);

}  // namespace mygemm::tiled
