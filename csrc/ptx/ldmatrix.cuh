// A warp loads four 8 x 8 matrices of 16-bit units from shared memory, straight into the register
// layout of mma.sync. Lane 8 * i + r names row r of matrix i, which arrives in register i.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "ptx/shared_memory.cuh"

namespace mygemm::ptx {

/// Lane 4 * r + c receives units 2 * c and 2 * c + 1 of row r.
MYGEMM_DEVICE void ldmatrix(std::uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

/// Lane 4 * c + r receives unit c of rows 2 * r and 2 * r + 1.
MYGEMM_DEVICE void ldmatrix_transposed(std::uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

}  // namespace mygemm::ptx
