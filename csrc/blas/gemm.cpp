// blas::gemm: checks where the pointers lead, and lends the caller's workspace to the runtime.
#include "runtime/gemm.h"

#include <memory>
#include <string>

#include "blas/arguments.h"
#include "core/math.h"
#include "kernels/launch.h"
#include "mygemm/blas.h"

namespace mygemm::blas {
namespace {

class Workspace final : public runtime::ScratchAllocator {
 public:
  explicit Workspace(const Options& options)
      : start_(options.workspace), bytes_(options.workspace_bytes) {
    if (start_ == nullptr && bytes_ > 0) refuse("the workspace has a size, but is a null pointer");
    if (std::align(kAlignment, 1, start_, bytes_) == nullptr) bytes_ = 0;
  }

  std::int64_t bytes() const {
    return static_cast<std::int64_t>(smaller<std::size_t>(bytes_, kMaxScratchBytes));
  }

  void* allocate(std::size_t bytes) override { return bytes <= bytes_ ? start_ : nullptr; }

 private:
  static constexpr std::size_t kAlignment = 256;

  void* start_;
  std::size_t bytes_;
};

int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "find the current GPU");
  runtime::ensure_context(device);
  return device;
}

/// Such a GPU, as in a GH200, can use any memory of the process.
bool has_pageable_access(int device) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, cudaDevAttrPageableMemoryAccess, device),
             "read the GPU's properties");
  return value != 0;
}

/// A kernel that met any other pointer would leave CUDA unusable for the rest of the process.
void check_reachable(const void* address, const char* name, int device) {
  cudaPointerAttributes attributes{};
  check_cuda(cudaPointerGetAttributes(&attributes, address), "look up a pointer");
  const bool reachable = attributes.type == cudaMemoryTypeUnregistered
                             ? has_pageable_access(device)
                             : attributes.devicePointer != nullptr;
  if (!reachable) refuse(std::string(name) + " is not in memory that the current GPU can reach");
}

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check_cuda(cudaStreamIsCapturing(stream, &status), "look up the stream");
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace

void gemm(Order order, std::int64_t m, std::int64_t n, std::int64_t k, std::complex<double> alpha,
          const Input& a, const Input& b, std::complex<double> beta, const Output& c,
          cudaStream_t stream, const Options& options) {
  const auto [problem, operands] = product_of(order, m, n, k, alpha, a, b, beta, c);
  Workspace workspace(options);
  mygemm::Options allowed = planner_options(options);
  allowed.scratch_limit = workspace.bytes();
  if (problem.empty()) return;

  const int device = current_device();
  // Memory that a graph allocates for itself has only an address until the graph runs.
  if (!is_capturing(stream)) {
    if (problem.k > 0) {
      check_reachable(a.data, "A", device);
      check_reachable(b.data, "B", device);
    }
    check_reachable(c.data, "C", device);
    if (workspace.bytes() > 0) check_reachable(options.workspace, "the workspace", device);
  }
  runtime::gemm(problem, operands, allowed, {device, stream, /*reserved_sms=*/0, &workspace});
}

}  // namespace mygemm::blas
