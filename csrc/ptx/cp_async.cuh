// Copies from global to shared memory that pass through no register and do not stall the thread.
// Before sm_80 they are a plain load and store, and committing and waiting do nothing.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "ptx/shared_memory.cuh"

namespace mygemm::ptx {

/// Starts a copy of 16 bytes. Both addresses are multiples of 16.
MYGEMM_DEVICE void cp_async_16(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
#else
  *static_cast<uint4*>(shared) = *static_cast<const uint4*>(global);
#endif
}

/// The same if `wanted`. Under a C++ `if`, the address arithmetic would sink into the branch and be
/// repeated for every copy.
MYGEMM_DEVICE void cp_async_16_if(bool wanted, void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{\n"
      "  .reg .pred wanted;\n"
      "  setp.ne.b32 wanted, %2, 0;\n"
      "  @wanted cp.async.cg.shared.global.L2::128B [%0], [%1], 16;\n"
      "}" ::"r"(shared_address(shared)),
      "l"(global), "r"(static_cast<int>(wanted))
      : "memory");
#else
  if (wanted) cp_async_16(shared, global);
#endif
}

/// Reads only the first `bytes` (0 to 16) of the 16, and writes zeros for the rest.
MYGEMM_DEVICE void cp_async_16(void* shared, const void* global, int bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
      "l"(global), "r"(bytes)
      : "memory");
#else
  *static_cast<uint4*>(shared) = bytes == 16 ? *static_cast<const uint4*>(global) : uint4{};
  if (bytes == 16) return;
#pragma unroll 1
  for (int i = 0; i < bytes; ++i) {
    static_cast<char*>(shared)[i] = static_cast<const char*>(global)[i];
  }
#endif
}

/// All 16 if `wanted`, and otherwise zeros, without a read. It takes a third of the instructions of
/// a count of bytes. From sm_80.
MYGEMM_DEVICE void cp_async_16_or_zeros(bool wanted, void* shared, const void* global) {
  asm volatile(
      "{\n"
      "  .reg .pred ignored;\n"
      "  setp.eq.b32 ignored, %2, 0;\n"
      "  cp.async.cg.shared.global.L2::128B [%0], [%1], 16, ignored;\n"
      "}" ::"r"(shared_address(shared)),
      "l"(global), "r"(static_cast<int>(wanted))
      : "memory");
}

/// A count of bytes, for a Word of 4 or 8 bytes, which has the alignment of its size. From sm_80.
template <class Word>
MYGEMM_DEVICE void cp_async_word(Word* shared, const void* global, int bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(shared)),
               "l"(global), "n"(sizeof(Word)), "r"(bytes)
               : "memory");
}

/// A whole Word, if `wanted`. From sm_80.
template <class Word>
MYGEMM_DEVICE void cp_async_word_if(bool wanted, Word* shared, const void* global) {
  asm volatile(
      "{\n"
      "  .reg .pred wanted;\n"
      "  setp.ne.b32 wanted, %3, 0;\n"
      "  @wanted cp.async.ca.shared.global [%0], [%1], %2;\n"
      "}" ::"r"(shared_address(shared)),
      "l"(global), "n"(sizeof(Word)), "r"(static_cast<int>(wanted))
      : "memory");
}

/// `source += elements`, as one addition. Given a chain of plain ones, the compiler computes each
/// address from the first, with multiplications.
template <class Element>
MYGEMM_DEVICE void advance(Element*& source, std::int64_t elements) {
  asm volatile("add.s64 %0, %0, %1;" : "+l"(source) : "l"(elements * sizeof(Element)));
}

/// Closes a group: the copies that this thread has started since its last commit, possibly none.
MYGEMM_DEVICE void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// One of the barrier's arrivals, made once this thread's copies so far have landed. From sm_80.
MYGEMM_DEVICE void arrive_when_copied(std::uint64_t& barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

/// Returns once all but this thread's newest kPending groups have landed. Other threads may read
/// those bytes only after a barrier that follows.
template <int kPending>
MYGEMM_DEVICE void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace mygemm::ptx
