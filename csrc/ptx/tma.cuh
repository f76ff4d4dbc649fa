// TMA's loads and stores, whose cache policy cuda::ptx cannot set (sm_90).
#pragma once

#include <cuda.h>

#include <cstdint>
#include <cuda/ptx>

#include "ptx/reuse.h"
#include "ptx/shared_memory.cuh"

namespace mygemm::ptx {

/// A box's first element in a three-dimensional tensor map. Elements outside the map load as zero.
struct BoxOrigin {
  int along_line;
  int line;
  int entry;
};

MYGEMM_DEVICE std::uint64_t evict_first_policy() {
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// clang-format off
#define MYGEMM_LOAD_BOX(qualifiers, operands, ...)                                              \
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"    \
               qualifiers " [%0], [%1, {%2, %3, %4}], [%5]" operands ";"                        \
               :                                                                                \
               : "r"(shared_address(destination)), "l"(&map), "r"(origin.along_line),           \
                 "r"(origin.line), "r"(origin.entry), "r"(shared_address(barrier)), __VA_ARGS__ \
               : "memory")
// clang-format on

/// Copies a box to shared memory and counts its bytes on `barrier`. With kMulticast it does so at
/// the same two addresses in block `first_block` of the cluster and in the next.
template <bool kMulticast, Reuse kReuse>
MYGEMM_DEVICE void load_box(void* destination, const CUtensorMap& map, BoxOrigin origin,
                            std::uint64_t* barrier, int first_block = 0) {
  [[maybe_unused]] const auto both_blocks = static_cast<std::uint16_t>(0b11 << first_block);
  if constexpr (kReuse == Reuse::often && kMulticast) {
    MYGEMM_LOAD_BOX(".multicast::cluster", ", %6", "h"(both_blocks));
  } else if constexpr (kReuse == Reuse::often) {
    MYGEMM_LOAD_BOX("", "", "n"(0));
  } else if constexpr (kMulticast) {
    MYGEMM_LOAD_BOX(".multicast::cluster.L2::cache_hint", ", %6, %7", "h"(both_blocks),
                    "l"(evict_first_policy()));
  } else {
    MYGEMM_LOAD_BOX(".L2::cache_hint", ", %6", "l"(evict_first_policy()));
  }
}

#undef MYGEMM_LOAD_BOX

/// Copies a box from shared memory, as part of the calling thread's current bulk group.
MYGEMM_DEVICE void store_box(const CUtensorMap& map, BoxOrigin origin, const void* source,
                             Reuse reuse) {
  if (reuse == Reuse::often) {
    const std::int32_t coordinates[] = {origin.along_line, origin.line, origin.entry};
    cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_global, cuda::ptx::space_shared, &map,
                                    coordinates, source);
    return;
  }
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint"
      " [%0, {%1, %2, %3}], [%4], %5;"
      :
      : "l"(&map), "r"(origin.along_line), "r"(origin.line), "r"(origin.entry),
        "r"(shared_address(source)), "l"(evict_first_policy())
      : "memory");
}

MYGEMM_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" : : "l"(&map));
}

}  // namespace mygemm::ptx
