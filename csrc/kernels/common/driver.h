// The driver's functions, fetched through the runtime so that the library loads without a driver.
#pragma once

#include <cudaTypedefs.h>

#include <stdexcept>
#include <string>

#include "kernels/launch.h"

namespace mygemm {

/// `Function` must be the type that `name` had in CUDA 12.0.
template <class Function>
Function driver_function(const char* name) {
  void* function = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr),
             "look up a function of the driver");
  if (function == nullptr) {
    throw std::runtime_error(std::string("mygemm: this CUDA driver has no ") + name);
  }
  return reinterpret_cast<Function>(function);
}

}  // namespace mygemm
