// Stands in for ptx/ldmatrix.cuh.
#pragma once

#include <cstdint>

#include "cuda_runtime.h"

namespace mygemm::ptx {

inline void ldmatrix(std::uint32_t (&to)[4], const void* row) {
  emulation::require_aligned(row, 16);
  const emulation::Exchanged rows(static_cast<const std::uint32_t*>(row));
  const int lane = emulation::lane();
  for (int i = 0; i < 4; ++i) to[i] = rows.of_lane(8 * i + lane / 4)[lane % 4];
}

inline void ldmatrix_transposed(std::uint32_t (&to)[4], const void* row) {
  emulation::require_aligned(row, 16);
  const emulation::Exchanged rows(static_cast<const std::uint16_t*>(row));
  const int lane = emulation::lane();
  for (int i = 0; i < 4; ++i) {
    const std::uint32_t low = rows.of_lane(8 * i + lane % 4 * 2)[lane / 4];
    const std::uint32_t high = rows.of_lane(8 * i + lane % 4 * 2 + 1)[lane / 4];
    to[i] = high << 16 | low;
  }
}

}  // namespace mygemm::ptx
