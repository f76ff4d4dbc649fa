// Compiled with the kernels, for their capability.
#include "product.h"

namespace mygemm::emulation {

const Device& device() {
  static const Device kDevice = [] {
    Device device;
    device.capability = device.code_capability = __CUDA_ARCH__ / 10;
    device.sm_count = 2;  // Few, so that kernels which size their grid by it have to loop.
    device.max_threads_per_sm = 1024;
    device.shared_bytes_per_block = 1024 * (__CUDA_ARCH__ < 800   ? 64
                                            : __CUDA_ARCH__ < 900 ? 163
                                                                  : 227);
    device.shared_bytes_per_sm = device.shared_bytes_per_block;
    return device;
  }();
  return kDevice;
}

}  // namespace mygemm::emulation
