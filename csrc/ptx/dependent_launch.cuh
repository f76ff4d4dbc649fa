// Programmatic dependent launch: a kernel may start while the one before it in the stream drains.
// Before sm_90 kernels do not overlap, and both functions do nothing.
#pragma once

#include "core/macros.h"

namespace mygemm::ptx {

/// Returns once the previous kernel has finished and its writes are visible. Every kernel calls
/// this before its first global read or write: that kernel may be writing our operands, or reading
/// the memory that has since become our output. Do not mark operand pointers __restrict__, or their
/// loads may be hoisted above the wait.
MYGEMM_DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel start its prologue once every block has called this or exited.
MYGEMM_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace mygemm::ptx
