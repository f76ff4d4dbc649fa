#include <cuda_runtime.h>

#include <string>

#include "kernels/launch.h"
#include "runtime/probe.h"

namespace mygemm::runtime {
namespace {

/// Compiled for the same architectures as the portable kernels. It is asked about, never launched.
__global__ void probe_kernel() {}

}  // namespace

int probe_code_capability() {
  cudaFuncAttributes attributes = {};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe_kernel);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    static_cast<void>(cudaGetLastError());
    return 0;
  }
  check_cuda(status, "load the kernels");
  return attributes.ptxVersion;
}

int probe_resident_clusters(int cluster_size, int shared_bytes) {
  check_cuda(
      cudaFuncSetAttribute(probe_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
      "reserve shared memory");
  cudaLaunchAttribute cluster = {};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {static_cast<unsigned>(cluster_size), 1, 1};
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(cluster_size));
  config.blockDim = dim3(kWarpSize);
  config.dynamicSmemBytes = static_cast<std::size_t>(shared_bytes);
  config.attrs = &cluster;
  config.numAttrs = 1;
  int clusters = 0;
  check_cuda(cudaOccupancyMaxActiveClusters(&clusters, probe_kernel, &config),
             "count the clusters that fit the GPU");
  return clusters;
}

const char* built_architectures() {
  static const std::string list = [] {
    std::string text;
    for (const int architecture : {__CUDA_ARCH_LIST__}) {
      text += (text.empty() ? "" : ", ") + std::to_string(architecture / 100) + "." +
              std::to_string(architecture / 10 % 10);
    }
    return text;
  }();
  return list.c_str();
}

}  // namespace mygemm::runtime
