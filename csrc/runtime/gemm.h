// The PyTorch-free entry point: plans a product and enqueues it on the current device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "core/device.h"
#include "core/operands.h"
#include "core/options.h"
#include "core/problem.h"

namespace mygemm::runtime {

/// Lends stream-ordered device memory, which it may take back as soon as `gemm` returns.
class ScratchAllocator {
 public:
  virtual ~ScratchAllocator() = default;

  /// At least 256-byte aligned, or null if that much cannot be had. At most one request of a call
  /// succeeds.
  virtual void* allocate(std::size_t bytes) = 0;
};

struct Context {
  int device_index = 0;  ///< Must be the current device.
  cudaStream_t stream = nullptr;
  int reserved_sms = 0;                 ///< SMs that persistent kernels leave to other work.
  ScratchAllocator* scratch = nullptr;  ///< Null allows only kernels that need none.
};

/// The current device, which must be `device_index`, as the planner sees it. Throws
/// std::runtime_error, saying how to rebuild, if the library holds no code for it.
Device describe_device(int device_index, int reserved_sms);

/// Never synchronises. Throws std::invalid_argument before any launch if the options cannot be met.
void gemm(const Problem& problem, const Operands& operands, const Options& options,
          const Context& context);

}  // namespace mygemm::runtime
