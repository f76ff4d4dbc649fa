// The one argument that every family's launcher takes.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

#include "core/device.h"
#include "core/operands.h"
#include "core/plan.h"
#include "core/problem.h"

namespace mygemm {

inline constexpr int kWarpSize = 32;

struct Queue {
  const Device& device;
  cudaStream_t stream;
};

/// The problem is not empty (K may be 0), and the family's spec.h accepts it.
struct Launch {
  Problem problem;
  Operands operands;
  Schedule schedule;
  Queue queue;
};

inline void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  // Clear the error, or the caller's next unrelated check would report it again.
  static_cast<void>(cudaGetLastError());
  throw std::runtime_error(std::string("mygemm: could not ") + action + ": " +
                           cudaGetErrorString(status));
}

}  // namespace mygemm
