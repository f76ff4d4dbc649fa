// Values that the compiler must take anew. What is computed from one can neither be hoisted out of
// an enclosing loop nor kept from an earlier use, and so holds no registers in between.
#pragma once

#include "core/macros.h"

namespace mygemm::ptx {

MYGEMM_DEVICE unsigned fresh_block_index() {
  unsigned index = 0;
  asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(index));
  return index;
}

MYGEMM_DEVICE unsigned fresh_thread_index() {
  unsigned index = 0;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

}  // namespace mygemm::ptx
