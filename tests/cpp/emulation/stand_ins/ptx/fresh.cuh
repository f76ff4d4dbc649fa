// Stands in for ptx/fresh.cuh.
#pragma once

#include "cuda_runtime.h"

namespace mygemm::ptx {

inline unsigned fresh_block_index() { return blockIdx.x; }

}  // namespace mygemm::ptx
