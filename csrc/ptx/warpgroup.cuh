// What a kernel needs to give its warps different jobs (sm_90a).
#pragma once

#include <cstdint>

#include "core/macros.h"

namespace mygemm::ptx {

/// True in exactly one lane of a converged warp. Unlike `lane == 0`, it tells the compiler that the
/// code it guards can use uniform registers, which copy instructions need.
MYGEMM_DEVICE bool elect_one() {
  std::uint32_t elected = 0;
  asm volatile(
      "{\n"
      ".reg .pred chosen;\n"
      "elect.sync _|chosen, 0xffffffff;\n"
      "selp.u32 %0, 1, 0, chosen;\n"
      "}"
      : "=r"(elected));
  return elected != 0;
}

/// The lane's index, read anew at each call. What is computed from it cannot be hoisted out of an
/// enclosing loop, where it would hold registers throughout.
MYGEMM_DEVICE int fresh_lane() {
  int lane = 0;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  __builtin_assume(lane >= 0 && lane < 32);
  return lane;
}

/// The whole warpgroup returns its registers above kCount a thread to the block's pool.
template <int kCount>
MYGEMM_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(kCount));
}

/// The whole warpgroup waits until the pool can give it kCount registers a thread.
template <int kCount>
MYGEMM_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(kCount));
}

/// A barrier among `threads` threads of the block. Those that wait do so at one and the same call.
/// Id 0 is also that of __syncthreads.
MYGEMM_DEVICE void barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" : : "r"(id), "r"(threads) : "memory");
}

/// The same for threads that wait at different calls.
MYGEMM_DEVICE void barrier_sync_from_anywhere(int id, int threads) {
  asm volatile("barrier.sync %0, %1;" : : "r"(id), "r"(threads) : "memory");
}

/// Counts towards that barrier without waiting for it.
MYGEMM_DEVICE void barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" : : "r"(id), "r"(threads) : "memory");
}

/// A value that a whole warp shares, and that the compiler must keep in a register. It would
/// otherwise fetch an argument, or where shared memory starts, in every turn of a loop, and wait.
MYGEMM_DEVICE std::uint32_t held(std::uint32_t value) { return __shfl_sync(0xFFFFFFFF, value, 0); }

}  // namespace mygemm::ptx
