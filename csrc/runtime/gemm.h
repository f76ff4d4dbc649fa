// The PyTorch-free entry point: plans a product and enqueues it on the current device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "core/device.h"
#include "core/operands.h"
#include "core/options.h"
#include "core/problem.h"

namespace mygemm::runtime {

/// Lends stream-ordered device memory, which it may take back as soon as `gemm` returns.
class ScratchAllocator {
 public:
  virtual ~ScratchAllocator() = default;

  /// The most that is worth asking for.
  virtual std::int64_t at_hand() const { return kMaxScratchBytes; }

  /// At least 256-byte aligned, or null if that much cannot be had. At most one request of a call
  /// succeeds.
  virtual void* allocate(std::size_t bytes) = 0;
};

struct Context {
  int device_index = 0;  ///< Must be the current device, and have a context.
  cudaStream_t stream = nullptr;
  int reserved_sms = 0;                 ///< SMs that persistent kernels leave to other work.
  ScratchAllocator* scratch = nullptr;  ///< Null allows only kernels that need none.
  /// Whether to throw NoScratch rather than run a plan with other bits than the usual ones.
  bool deterministic = false;
};

/// Not even the smallest plan with the usual bits found scratch memory.
struct NoScratch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The library was not built for a GPU. The message says how to rebuild.
struct NoCodeForDevice : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A new thread reports device 0 without having a context, which the driver's own functions need.
/// A context that the caller has made current, such as a green one, stays so.
void ensure_context(int device_index);

/// Unlike a context's address, it is never given to another.
std::uint64_t current_context_id();

/// The current context's share of its device, which must be `device_index`, as the planner sees it.
/// May throw NoCodeForDevice.
Device describe_device(int device_index, int reserved_sms);

/// Waits for nothing, unless the allocator does. Throws std::invalid_argument before any launch if
/// the options cannot be met.
void gemm(const Problem& problem, const Operands& operands, const Options& options,
          const Context& context);

}  // namespace mygemm::runtime
