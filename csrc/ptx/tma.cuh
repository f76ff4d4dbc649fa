// TMA's loads and stores, whose cache policy cuda::ptx cannot set (sm_90).
#pragma once

#include <cuda.h>

#include <cstdint>

#include "layout/groups.h"
#include "ptx/reuse.h"
#include "ptx/shared_memory.cuh"

namespace mygemm::ptx {

/// A box's first element in a tensor map. Elements outside the map load as zero, and are not
/// stored.
struct BoxOrigin {
  int along_line;
  int line;
  int entry;
  bool is_ragged = false;

  /// In a ragged map (see layout/groups.h), to which the lines from `end` on are outside.
  static MYGEMM_DEVICE BoxOrigin ragged(int along_line, int line, int end) {
    return {along_line, layout::kRaggedLines - end + line, end, true};
  }
};

MYGEMM_DEVICE std::uint64_t evict_first_policy() {
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

/// A ragged map has a fourth coordinate, which is always layout::kRaggedLines.
#define MYGEMM_WRAP ", 0x40000000"
static_assert(layout::kRaggedLines == 0x40000000);

// clang-format off
#define MYGEMM_LOAD(rank, wrap, qualifiers, operands, ...)                                         \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes" \
               qualifiers " [%0], [%1, {%2, %3, %4" wrap "}], [%5]" operands ";"                   \
               :                                                                                   \
               : "r"(shared_address(destination)), "l"(&map), "r"(origin.along_line),              \
                 "r"(origin.line), "r"(origin.entry), "r"(shared_address(barrier)), __VA_ARGS__    \
               : "memory")

#define MYGEMM_STORE(rank, wrap, qualifiers, operands, ...)                                  \
  asm volatile("cp.async.bulk.tensor." rank ".global.shared::cta.bulk_group" qualifiers      \
               " [%0, {%1, %2, %3" wrap "}], [%4]" operands ";"                              \
               :                                                                             \
               : "l"(&map), "r"(origin.along_line), "r"(origin.line), "r"(origin.entry),     \
                 "r"(shared_address(source)), __VA_ARGS__                                    \
               : "memory")

#define MYGEMM_EITHER_RANK(copy, ...)     \
  if (origin.is_ragged) {                 \
    copy("4d", MYGEMM_WRAP, __VA_ARGS__); \
  } else {                                \
    copy("3d", "", __VA_ARGS__);          \
  }
// clang-format on

/// Copies a box to shared memory and counts its bytes on `barrier`. With kMulticast it does so at
/// the same two addresses in block `first_block` of the cluster and in the next.
template <bool kMulticast, Reuse kReuse>
MYGEMM_DEVICE void load_box(void* destination, const CUtensorMap& map, BoxOrigin origin,
                            std::uint64_t* barrier, int first_block = 0) {
  [[maybe_unused]] const auto both_blocks = static_cast<std::uint16_t>(0b11 << first_block);
  if constexpr (kReuse == Reuse::often && kMulticast) {
    MYGEMM_EITHER_RANK(MYGEMM_LOAD, ".multicast::cluster", ", %6", "h"(both_blocks))
  } else if constexpr (kReuse == Reuse::often) {
    MYGEMM_EITHER_RANK(MYGEMM_LOAD, "", "", "n"(0))
  } else if constexpr (kMulticast) {
    MYGEMM_EITHER_RANK(MYGEMM_LOAD, ".multicast::cluster.L2::cache_hint", ", %6, %7",
                       "h"(both_blocks), "l"(evict_first_policy()))
  } else {
    MYGEMM_EITHER_RANK(MYGEMM_LOAD, ".L2::cache_hint", ", %6", "l"(evict_first_policy()))
  }
}

/// Copies a box from shared memory, as part of the calling thread's current bulk group.
MYGEMM_DEVICE void store_box(const CUtensorMap& map, BoxOrigin origin, const void* source,
                             Reuse reuse) {
  if (reuse == Reuse::often) {
    MYGEMM_EITHER_RANK(MYGEMM_STORE, "", "", "n"(0))
  } else {
    MYGEMM_EITHER_RANK(MYGEMM_STORE, ".L2::cache_hint", ", %5", "l"(evict_first_policy()))
  }
}

#undef MYGEMM_EITHER_RANK
#undef MYGEMM_STORE
#undef MYGEMM_LOAD
#undef MYGEMM_WRAP

MYGEMM_DEVICE void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" : : "l"(&map));
}

}  // namespace mygemm::ptx
