// Stands in for ptx/dependent_launch.cuh. Emulated kernels never overlap.
#pragma once

namespace mygemm::ptx {

inline void wait_for_previous_kernel() {}
inline void let_next_kernel_start() {}

}  // namespace mygemm::ptx
