// Stands in for ptx/fresh.cuh.
#pragma once

#include "cuda_runtime.h"

namespace mygemm::ptx {

inline unsigned fresh_block_index() { return blockIdx.x; }
inline unsigned fresh_thread_index() { return threadIdx.x; }

}  // namespace mygemm::ptx
