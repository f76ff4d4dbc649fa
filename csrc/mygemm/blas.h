// A BLAS-style matrix product on raw device pointers. It needs the CUDA runtime, but no PyTorch.
#pragma once

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace mygemm::blas {

enum class Order { row_major, column_major };
enum class Transpose { no, yes };

/// The least accuracy of a float32 or complex64 product. Other types ignore it.
enum class Precision { fp32, ieee, fp16x3, tf32 };

/// A leading dimension is the number of elements from one stored row to the next, or in
/// column-major order from one stored column to the next.
struct Input {
  const void* data;
  cudaDataType_t type;
  std::int64_t leading_dimension;
  Transpose transpose = Transpose::no;
};

struct Output {
  void* data;
  cudaDataType_t type;
  std::int64_t leading_dimension;
};

struct Options {
  /// Device memory that the call may overwrite, in stream order. Any size will do; with none, only
  /// the kernels that need none can run.
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  Precision precision = Precision::fp32;
  /// A family or variant, to overrule the planner.
  std::string_view kernel = {};
};

/// Enqueues C = alpha * op(A) * op(B) + beta * C on the current device, where op(A) is m x k and
/// op(B) is k x n. A term whose factor is 0 is not read. It neither allocates nor synchronises.
///
/// Throws std::invalid_argument, before any launch, for arguments that do not fit, and
/// std::runtime_error if CUDA fails.
[[gnu::visibility("default")]] void gemm(Order order, std::int64_t m, std::int64_t n,
                                         std::int64_t k, std::complex<double> alpha, const Input& a,
                                         const Input& b, std::complex<double> beta, const Output& c,
                                         cudaStream_t stream = nullptr,
                                         const Options& options = {});

}  // namespace mygemm::blas
