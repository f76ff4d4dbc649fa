// Stands in for ptx/prefetch.cuh.
#pragma once

namespace mygemm::ptx {

inline void prefetch_to_l2(const void* /*address*/) {}
inline void prefetch_to_l1(const void* /*address*/) {}

}  // namespace mygemm::ptx
