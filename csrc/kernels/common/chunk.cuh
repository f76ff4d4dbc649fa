// Sixteen bytes in registers, and how to cut an unaligned sixteen out of two aligned ones.
#pragma once

#include <cstdint>

#include "kernels/common/numeric.cuh"

namespace mygemm {

using Chunk = Vector<std::uint32_t, kVectorBytes / 4>;

/// Bytes [skip, skip + 16) of `low` followed by `high`, for `skip` below 16. Built from selects,
/// because indexing registers with a run-time value would move them to local memory.
MYGEMM_DEVICE Chunk shifted_chunk(const Chunk& low, const Chunk& high, int skip) {
  std::uint32_t words[8] = {low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (skip & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (skip & 4) != 0 ? words[i + 1] : words[i];
  Chunk result;
#pragma unroll
  for (int i = 0; i < 4; ++i) result[i] = __funnelshift_r(words[i], words[i + 1], (skip & 3) * 8);
  return result;
}

/// How far `address` lies past a 16-byte boundary.
MYGEMM_DEVICE int skew_bytes(const void* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % kVectorBytes);
}

MYGEMM_DEVICE Chunk load_chunk(const void* address) { return *static_cast<const Chunk*>(address); }

MYGEMM_DEVICE void store_chunk(void* address, const Chunk& chunk) {
  *static_cast<Chunk*>(address) = chunk;
}

}  // namespace mygemm
