// Starts a kernel: shared-memory opt-in, clusters and dependent launch in one place.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstdint>
#include <utility>

#include "kernels/launch.h"

namespace mygemm {

struct Grid {
  std::int64_t blocks;  ///< At most kMaxExtent; kernels loop over any work beyond their grid.
  int threads;
  int shared_bytes = 0;  ///< The same in every launch of one kernel.
  int cluster_size = 1;
};

namespace detail {

inline constexpr int kDefaultSharedLimit = 48 * 1024;

template <auto kKernel>
void allow_shared_bytes(int bytes) {
  check_cuda(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
             "reserve shared memory");
}

template <auto kKernel>
void allow_shared_bytes_once_per_device(int bytes) {
  static std::atomic<std::uint64_t> devices_done{0};
  int device = 0;
  check_cuda(cudaGetDevice(&device), "find the current device");
  const std::uint64_t bit = device < 64 ? std::uint64_t{1} << device : 0;
  if ((devices_done.load(std::memory_order_acquire) & bit) != 0) return;
  allow_shared_bytes<kKernel>(bytes);
  devices_done.fetch_or(bit, std::memory_order_release);
}

}  // namespace detail

/// The kernel must call ptx::wait_for_previous_kernel before it touches global memory.
template <auto kKernel, class Arguments>
void launch_kernel(const Grid& grid, const Queue& queue, const Arguments& arguments) {
  const bool opts_in = grid.shared_bytes > detail::kDefaultSharedLimit;
  if (opts_in) detail::allow_shared_bytes_once_per_device<kKernel>(grid.shared_bytes);

  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (queue.next_starts_early != nullptr && std::exchange(*queue.next_starts_early, true) &&
      queue.device.has_dependent_launch()) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster_size > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster_size), 1, 1};
  }

  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(static_cast<unsigned>(grid.threads));
  config.dynamicSmemBytes = static_cast<std::size_t>(grid.shared_bytes);
  config.stream = queue.stream;
  config.attrs = attributes;
  config.numAttrs = count;
  void* parameters[] = {const_cast<Arguments*>(&arguments)};
  const auto* function = reinterpret_cast<const void*>(kKernel);
  cudaError_t status = cudaLaunchKernelExC(&config, function, parameters);
  if (status != cudaSuccess && opts_in) {
    // The limit belongs to a context. Another one, as after cudaDeviceReset, has the default again.
    static_cast<void>(cudaGetLastError());
    detail::allow_shared_bytes<kKernel>(grid.shared_bytes);
    status = cudaLaunchKernelExC(&config, function, parameters);
  }
  check_cuda(status, "launch a kernel");
}

}  // namespace mygemm
