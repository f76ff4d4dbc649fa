// Cache prefetches. They change no value and cannot fault.
#pragma once

#include "core/macros.h"

namespace mygemm::ptx {

/// L2 is coherent, so this may come before wait_for_previous_kernel.
MYGEMM_DEVICE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

/// L1 is not, so this may not.
MYGEMM_DEVICE void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" : : "l"(address));
}

}  // namespace mygemm::ptx
