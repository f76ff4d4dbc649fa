// Starts the mma kernel for float32 and complex64 in pieces.
#pragma once

#include "kernels/common/launch.h"

namespace mygemm::mma_pieces {

void launch(const Launch& launch);

/// One dtype's share of `launch`. The dtypes are spread over files that compile side by side.
template <DType kDType>
void launch_dtype(const Launch& launch);

}  // namespace mygemm::mma_pieces
