// Starts a thread's use of a GPU, and reads the GPU's properties, once.
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "core/math.h"
#include "kernels/common/driver.h"
#include "runtime/gemm.h"
#include "runtime/probe.h"

namespace mygemm::runtime {
namespace {

#ifdef MYGEMM_WITH_WGMMA
constexpr bool kBuiltWithWgmma = true;
#else
constexpr bool kBuiltWithWgmma = false;
#endif

[[noreturn]] void refuse_device(int index, int capability) {
  const std::string version =
      std::to_string(capability / 10) + "." + std::to_string(capability % 10);
  const std::string problem = "mygemm: GPU " + std::to_string(index) + " has compute capability " +
                              version + ", but this library was built for " + built_architectures();
  if (capability < 75) throw NoCodeForDevice(problem + ". It needs 7.5 (Turing) or later.");
  throw NoCodeForDevice(
      problem + ". Rebuild it from its source folder with: TORCH_CUDA_ARCH_LIST=" + version +
      " pip install --no-build-isolation --force-reinstall --no-deps .");
}

Device query(int index) {
  const auto attribute = [index](cudaDeviceAttr which) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, which, index), "read the GPU's properties");
    return value;
  };
  Device device;
  device.capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                      attribute(cudaDevAttrComputeCapabilityMinor);
  device.code_capability = probe_code_capability();
  if (device.code_capability == 0) refuse_device(index, device.capability);
  device.has_wgmma = kBuiltWithWgmma && device.capability == 90;
  device.sm_count = attribute(cudaDevAttrMultiProcessorCount);
  device.max_threads_per_sm = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  device.shared_bytes_per_block = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  device.shared_bytes_per_sm = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  device.clock_ghz = attribute(cudaDevAttrClockRate) * 1e-6;
  // Memory moves a bus width of bits twice in each clock, whose rate is given in kHz.
  device.memory_gb_per_s =
      2e-6 * attribute(cudaDevAttrMemoryClockRate) * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  if (device.has_wgmma) {
    device.resident_clusters[1] = device.sm_count;
    for (int size = 2; size <= kMaxClusterSize; ++size) {
      device.resident_clusters[size] = probe_resident_clusters(size, device.shared_bytes_per_block);
    }
  }
  return device;
}

}  // namespace

void ensure_context(int device_index) {
  static const auto current = driver_function<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  if (current(&context) == CUDA_SUCCESS && context != nullptr) return;
  check_cuda(cudaSetDevice(device_index), "start the current GPU");
}

Device describe_device(int device_index, int reserved_sms) {
  static std::mutex mutex;
  static std::map<int, Device> known;
  const std::lock_guard<std::mutex> lock(mutex);
  auto found = known.find(device_index);
  if (found == known.end()) found = known.emplace(device_index, query(device_index)).first;

  Device device = found->second;
  device.sm_count = larger(device.sm_count - larger(reserved_sms, 0), 1);
  for (int size = 1; size <= kMaxClusterSize; ++size) {
    device.resident_clusters[size] =
        smaller(device.resident_clusters[size], device.sm_count / size);
  }
  return device;
}

}  // namespace mygemm::runtime
