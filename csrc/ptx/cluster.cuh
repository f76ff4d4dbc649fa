// Reaching the shared memory of another block of the cluster (sm_90). That block must have started
// and must not have exited.
#pragma once

#include <cstdint>

#include "ptx/shared_memory.cuh"

namespace mygemm::ptx {

/// The address of block `rank`'s copy of a variable in this block's shared memory.
MYGEMM_DEVICE std::uint32_t peer_address(const void* local, int rank) {
  std::uint32_t address = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(local)), "r"(rank));
  return address;
}

/// Arrives, if `wanted`, on block `rank`'s barriers[index]. cuda::ptx has this only with a release
/// at cluster scope, which costs a full memory fence; to say "I have finished reading" needs none.
/// As a predicate, `wanted` keeps a branch out of the caller's loop.
MYGEMM_DEVICE void arrive_at_peer(const std::uint64_t* barriers, int rank, int index, bool wanted) {
  asm volatile(
      "{\n"
      ".reg .pred wanted;\n"
      "setp.ne.b32 wanted, %1, 0;\n"
      "@wanted mbarrier.arrive.shared::cluster.b64 _, [%0];\n"
      "}"
      :
      : "r"(peer_address(barriers, rank) + index * 8), "r"(int{wanted})
      : "memory");
}

// clang-format off
#define MYGEMM_DEFINE_SEND(Word, kind)                                                             \
  MYGEMM_DEVICE void send_to_peer(const void* local, const std::uint64_t* barrier, int rank,       \
                                  const Word* words) {                                             \
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"               \
                 " [%0], {%2, %3, %4, %5}, [%1];"                                                  \
                 :                                                                                 \
                 : "r"(peer_address(local, rank)), "r"(peer_address(barrier, rank)),               \
                   kind(words[0]), kind(words[1]), kind(words[2]), kind(words[3])                  \
                 : "memory");                                                                      \
  }
// clang-format on

// Stores four words in block `rank`'s copy of `local`, and counts their bytes on its `barrier`.
// Floats must stay floats: sums that the compiler holds as integers serialise every wgmma.
MYGEMM_DEFINE_SEND(float, "f")
MYGEMM_DEFINE_SEND(std::int32_t, "r")
#undef MYGEMM_DEFINE_SEND

}  // namespace mygemm::ptx
