// Starts a thread's use of a GPU, and reads the GPU's properties, once for each context.
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "core/math.h"
#include "kernels/common/driver.h"
#include "planner/gpus.h"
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

std::string name_of_device(int index) {
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, index), "read the GPU's name");
  return properties.name;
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
  device.fp64_slowdown = attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio);
  if (device.has_wgmma) {
    for (int size = 1; size <= kMaxClusterSize; ++size) {
      device.resident_clusters[size] = probe_resident_clusters(size, device.shared_bytes_per_block);
    }
    // The attribute counts the whole GPU's SMs, of which a green context has only some.
    device.sm_count = smaller(device.sm_count, device.resident_clusters[1]);
  }
  return planner::identify(device, name_of_device(index));
}

}  // namespace

void ensure_context(int device_index) {
  static const auto current = driver_function<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  if (current(&context) == CUDA_SUCCESS && context != nullptr) return;
  check_cuda(cudaSetDevice(device_index), "start the current GPU");
}

std::uint64_t current_context_id() {
  static const auto get_id = driver_function<PFN_cuCtxGetId_v12000>("cuCtxGetId");
  unsigned long long id = 0;
  if (get_id(nullptr, &id) != CUDA_SUCCESS) {
    throw std::runtime_error("mygemm: this thread has no usable CUDA context");
  }
  return id;
}

Device describe_device(int device_index, int reserved_sms) {
  static std::mutex mutex;
  static std::map<std::uint64_t, Device> known;
  const std::uint64_t context = current_context_id();
  const std::lock_guard<std::mutex> lock(mutex);
  auto found = known.find(context);
  if (found == known.end()) found = known.emplace(context, query(device_index)).first;

  Device device = found->second;
  device.sm_count = larger(device.sm_count - larger(reserved_sms, 0), 1);
  for (int size = 1; size <= kMaxClusterSize; ++size) {
    device.resident_clusters[size] =
        smaller(device.resident_clusters[size], device.sm_count / size);
  }
  return device;
}

}  // namespace mygemm::runtime
