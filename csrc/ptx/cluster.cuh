// Reaching the shared memory of another block of the cluster (sm_90). That block must have started
// and must not have exited.
#pragma once

#include <cstdint>
#include <cuda/ptx>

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

/// A barrier of the whole cluster that orders shared memory alone. The plain one also fences global
/// memory, which takes longer than the rest of a small product's reduction.
MYGEMM_DEVICE void share_shared_memory_with_cluster() {
  namespace p = cuda::ptx;
#if __cccl_ptx_isa >= 860
  p::fence_sync_restrict(p::sem_release, p::space_shared, p::scope_cluster);
  p::barrier_cluster_arrive(p::sem_relaxed);
#else
  p::barrier_cluster_arrive();
#endif
  p::barrier_cluster_wait();
}

MYGEMM_DEVICE void load_from_peer(float (&values)[4], const void* local, int rank) {
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(values[0]), "=f"(values[1]), "=f"(values[2]), "=f"(values[3])
               : "r"(peer_address(local, rank))
               : "memory");
}

}  // namespace mygemm::ptx
