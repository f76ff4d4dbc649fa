// stmatrix (sm_90): a warp scatters 8x8 matrices of 16-bit values from fragments to shared memory.
#pragma once

#include <cstdint>

#include "ptx/shared_memory.cuh"

namespace mygemm::ptx {

/// Lane l names row l % 8 of matrix l / 8; `fragments[i]` is this lane's pair from matrix i.
MYGEMM_DEVICE void stmatrix(void* row, const std::uint32_t (&fragments)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(row)), "r"(fragments[0]), "r"(fragments[1]), "r"(fragments[2]),
                 "r"(fragments[3])
               : "memory");
}

/// The same, but what lane l names is where column l % 8 of that matrix goes.
MYGEMM_DEVICE void stmatrix_transposed(void* line, const std::uint32_t (&fragments)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(line)), "r"(fragments[0]), "r"(fragments[1]), "r"(fragments[2]),
                 "r"(fragments[3])
               : "memory");
}

}  // namespace mygemm::ptx
