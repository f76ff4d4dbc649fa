// The copy engine's loads with a cache policy, and its prefetches (sm_90). cuda::ptx has the rest.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "ptx/shared_memory.cuh"

namespace mygemm::ptx {

/// A box's first element in a three-dimensional tensor map. Elements outside the map load as zero.
struct BoxOrigin {
  int along_line;
  int line;
  int entry;
};

/// Data that is read once should not push reusable data out of L2.
MYGEMM_DEVICE std::uint64_t l2_policy(bool read_once) {
  std::uint64_t policy = 0;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  return policy;
}

/// Copies a box to shared memory and counts its bytes on `barrier`.
MYGEMM_DEVICE void load_box(void* destination, const CUtensorMap& map, BoxOrigin origin,
                            std::uint64_t* barrier, std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;"
      :
      : "r"(shared_address(destination)), "l"(&map), "r"(origin.along_line), "r"(origin.line),
        "r"(origin.entry), "r"(shared_address(barrier)), "l"(policy)
      : "memory");
}

/// The same, at the same two addresses in every block of the cluster whose bit is set in `blocks`.
MYGEMM_DEVICE void multicast_box(void* destination, const CUtensorMap& map, BoxOrigin origin,
                                 std::uint64_t* barrier, std::uint16_t blocks,
                                 std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;"
      :
      : "r"(shared_address(destination)), "l"(&map), "r"(origin.along_line), "r"(origin.line),
        "r"(origin.entry), "r"(shared_address(barrier)), "h"(blocks), "l"(policy)
      : "memory");
}

MYGEMM_DEVICE void prefetch_box_to_l2(const CUtensorMap& map, BoxOrigin origin) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
               :
               : "l"(&map), "r"(origin.along_line), "r"(origin.line), "r"(origin.entry));
}

MYGEMM_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" : : "l"(&map));
}

}  // namespace mygemm::ptx
