// Compares mygemm::blas::gemm with cublasGemmEx, in a program without PyTorch.
//
// The values are small whole numbers, so every sum is exact and the two results must be equal, in
// the whole buffer: what lies between and around C's rows must stay as it was.
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mygemm/blas.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace mygemm::blas;
using OperandView = std::complex<double>;

void check(int status) {
  if (status != 0) throw std::runtime_error("CUDA or cuBLAS returned " + std::to_string(status));
}

/// A vector's copy on the GPU.
template <class T>
class Buffer {
 public:
  explicit Buffer(const std::vector<T>& values) : size_(values.size()) {
    check(cudaMalloc(reinterpret_cast<void**>(&data_), size_ * sizeof(T)));
    check(cudaMemcpy(data_, values.data(), size_ * sizeof(T), cudaMemcpyHostToDevice));
    check(cudaDeviceSynchronize());  // The products run on a stream that does not wait for it.
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { cudaFree(data_); }

  T* data() const { return data_; }

  std::vector<T> values() const {
    std::vector<T> values(size_);
    check(cudaMemcpy(values.data(), data_, size_ * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  T* data_ = nullptr;
  std::size_t size_;
};

template <class T>
bool equal(const std::vector<T>& left, const std::vector<T>& right) {
  const auto same = [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  return std::equal(left.begin(), left.end(), right.begin(), right.end(), same);
}

struct Case {
  int m, n, k;
  Order order;
  Transpose transpose_a, transpose_b;
  int padding;  ///< Added to each leading dimension, and put before each matrix.
  OperandView alpha, beta;
  Options options;
  bool has_infinity;

  int leading(int rows, int cols, Transpose transpose) const {
    const bool by_rows = (order == Order::row_major) == (transpose == Transpose::no);
    return std::max(by_rows ? cols : rows, 1) + padding;
  }

  std::size_t elements(int rows, int cols) const {
    return static_cast<std::size_t>(rows + padding + 1) * (cols + padding + 1);
  }
};

/// `In` and `Out` are an element's type, or that of its two halves if it is complex.
template <class In, class Out, class Scale>
struct Types {
  cudaDataType_t in, out;
  cublasComputeType_t compute;

  int parts() const { return in == CUDA_C_32F || in == CUDA_C_64F ? 2 : 1; }
};

class Comparison {
 public:
  Comparison() {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    check(cublasCreate(&handle_));
    check(cublasSetStream(handle_, stream_));
    check(cublasSetMathMode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    check(cudaMalloc(&workspace_, kWorkspaceBytes));
  }

  template <class In, class Out, class Scale>
  void sweep(const Types<In, Out, Scale>& types) {
    const int shapes[][3] = {{1, 1, 1},      {37, 53, 29},   {1, 520, 264},   {264, 3, 1000},
                             {64, 72, 4096}, {16, 24, 0},    {384, 520, 136}, {515, 771, 261},
                             {8, 640, 512},  {768, 896, 640}};
    for (const auto& [m, n, k] : shapes) {
      for (int choice = 0; choice < 8; ++choice) {
        Case c{m,
               n,
               k,
               Order{choice & 1},
               Transpose{choice >> 1 & 1},
               Transpose{choice >> 2},
               pick({0, 3, 16}),
               pick({1, 1, -2, 3, 0}),
               pick({0, 1, -2}),
               pick_options(),
               false};
        if (types.parts() == 2) c.alpha *= OperandView(1, -1), c.beta *= OperandView(2, 1);
        // cuBLAS takes int8 only as A' * B in columns, aligned, and with plain factors.
        if (types.in == CUDA_R_8I) {
          if ((choice != 3 && choice != 4) || m % 4 + n % 4 + k % 4 != 0 || k == 0) continue;
          c.padding = 16, c.alpha = 1, c.beta = pick({0, 1});
        }
        compare(types, c);
        if (types.in == CUDA_R_32F && k > 0) {
          // An infinity makes float32's Tensor Core path compute a row again, with C in place.
          c.has_infinity = true, c.alpha = c.beta = 2, c.options = {workspace_, kWorkspaceBytes};
          compare(types, c);
        }
      }
    }
  }

  /// Calls that a plain loop does not make, each of which adds 2 to every element of C.
  void unusual_calls() {
    constexpr int kSize = 256;
    const std::vector<__half> on_host(kSize * kSize, __half(0.125F));
    const Buffer<__half> a(on_host), c(on_host);
    const auto call = [&](const void* from, const Options& options) {
      gemm(Order::row_major, kSize, kSize, kSize, 0.5, {from, CUDA_R_16F, kSize},
           {a.data(), CUDA_R_16F, kSize}, 1, {c.data(), CUDA_R_16F, kSize}, stream_, options);
    };

    int pageable_access = 0;
    check(cudaDeviceGetAttribute(&pageable_access, cudaDevAttrPageableMemoryAccess, 0));
    if (pageable_access == 0) {
      expect_refusal([&] { call(on_host.data(), {}); }, "A is not in memory that the current GPU");
    }
    expect_refusal([&] { call(a.data(), {nullptr, 4096}); }, "workspace has a size");
    expect_refusal([&] { call(a.data(), {nullptr, 0, Precision::fp32, "fastest"}); }, "fastest");

    std::thread([&] { call(pageable_access == 0 ? a.data() : on_host.data(), {}); }).join();
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    call(a.data(), {workspace_, kWorkspaceBytes});
    check(cudaStreamEndCapture(stream_, &graph));
    check(cudaGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 2; ++i) check(cudaGraphLaunch(executable, stream_));
    check(cudaStreamSynchronize(stream_));
    expect(equal(c.values(), std::vector<__half>(kSize * kSize, __half(6.125F))),
           "a new thread, then a graph replayed twice");
  }

  /// A kernel's raised limit on shared memory ends with its context. So do this object's stream and
  /// workspace, which is why nothing can follow.
  void across_a_reset() {
    constexpr int kSize = 2048;
    check(cublasDestroy(handle_));
    for (const char* when : {"before a reset of the device", "after a reset of the device"}) {
      {
        const std::vector<__half> ones(kSize * kSize, __half(1.0F));
        const Buffer<__half> a(ones), c(ones);
        gemm(Order::row_major, kSize, kSize, kSize, 1, {a.data(), CUDA_R_16F, kSize},
             {a.data(), CUDA_R_16F, kSize}, 0, {c.data(), CUDA_R_16F, kSize});
        expect(equal(c.values(), std::vector<__half>(ones.size(), __half(float{kSize}))), when);
      }
      check(cudaDeviceReset());
    }
  }

  int report() const {
    std::printf("%d of %d checks failed\n", failures_, checks_);
    return failures_ == 0 ? 0 : 1;
  }

 private:
  static constexpr std::size_t kWorkspaceBytes = 64 << 20;

  int pick(std::initializer_list<int> values) { return values.begin()[random_() % values.size()]; }

  /// No workspace, a small one at an odd address, or plenty.
  Options pick_options() {
    const int choice = pick({0, 1, 2, 2, 2});
    if (choice == 0) return {};
    if (choice == 1) return {static_cast<char*>(workspace_) + 1, 3 << 20};
    return {workspace_, kWorkspaceBytes, static_cast<Precision>(pick({0, 0, 0, 1, 2, 3}))};
  }

  template <class T>
  std::vector<T> draw(std::size_t size) {
    const T choices[] = {T(-2.0F), T(-1.0F), T(0.0F), T(1.0F), T(2.0F)};
    std::vector<T> values(size);
    for (T& value : values) value = choices[random_() % 5];
    return values;
  }

  template <class In, class Out, class Scale>
  void compare(const Types<In, Out, Scale>& types, const Case& c) {
    const int parts = types.parts();
    const int start = parts * c.padding;
    std::vector<In> a_values = draw<In>(parts * c.elements(c.m, c.k));
    if constexpr (std::is_same_v<In, float>) {
      if (c.has_infinity) a_values[start] = INFINITY;
    }
    const std::vector<Out> c_values = draw<Out>(parts * c.elements(c.m, c.n));
    const Buffer<In> a(a_values), b(draw<In>(parts * c.elements(c.k, c.n)));
    const Buffer<Out> ours(c_values), theirs(c_values);

    Input left{a.data() + start, types.in, c.leading(c.m, c.k, c.transpose_a), c.transpose_a};
    Input right{b.data() + start, types.in, c.leading(c.k, c.n, c.transpose_b), c.transpose_b};
    const int ldc = c.leading(c.m, c.n, Transpose::no);
    gemm(c.order, c.m, c.n, c.k, c.alpha, left, right, c.beta,
         {ours.data() + start, types.out, ldc}, stream_, c.options);

    // cuBLAS knows columns only, and rows are the columns of the transposed product.
    int m = c.m, n = c.n;
    if (c.order == Order::row_major) std::swap(left, right), std::swap(m, n);
    const auto op = [](const Input& x) {
      return x.transpose == Transpose::yes ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    alignas(16) const Scale alpha[] = {Scale(c.alpha.real()), Scale(c.alpha.imag())};
    alignas(16) const Scale beta[] = {Scale(c.beta.real()), Scale(c.beta.imag())};
    check(cublasGemmEx(handle_, op(left), op(right), m, n, c.k, alpha, left.data, types.in,
                       left.leading_dimension, right.data, types.in, right.leading_dimension, beta,
                       theirs.data() + start, types.out, ldc, types.compute, CUBLAS_GEMM_DEFAULT));
    check(cudaStreamSynchronize(stream_));

    char text[200];
    std::snprintf(text, sizeof text,
                  "types %d to %d, %dx%dx%d, order %d, transposes %d %d, padding %d, alpha %g, "
                  "beta %g, workspace %zu, precision %d, infinity %d",
                  types.in, types.out, c.m, c.n, c.k, int(c.order), int(c.transpose_a),
                  int(c.transpose_b), c.padding, c.alpha.real(), c.beta.real(),
                  c.options.workspace_bytes, int(c.options.precision), c.has_infinity);
    expect(equal(ours.values(), theirs.values()), text);
  }

  void expect_refusal(const std::function<void()>& call, const std::string& reason) {
    std::string message;
    try {
      call();
    } catch (const std::invalid_argument& error) {
      message = error.what();
    }
    expect(message.find(reason) != std::string::npos, "'" + reason + "' in '" + message + "'");
  }

  void expect(bool passed, const std::string& what) {
    ++checks_;
    if (passed) return;
    ++failures_;
    std::printf("FAILED: %s\n", what.c_str());
  }

  cudaStream_t stream_ = nullptr;
  cublasHandle_t handle_ = nullptr;
  void* workspace_ = nullptr;
  std::minstd_rand random_{1};
  int checks_ = 0;
  int failures_ = 0;
};

}  // namespace

int main() {
  using Half = __half;
  using Brain = __nv_bfloat16;
  Comparison comparison;
  comparison.unusual_calls();
  comparison.sweep(Types<Half, Half, float>{CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F});
  comparison.sweep(Types<Brain, Brain, float>{CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F});
  comparison.sweep(Types<Brain, float, float>{CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F});
  comparison.sweep(Types<float, float, float>{CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F});
  comparison.sweep(Types<double, double, double>{CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F});
  comparison.sweep(Types<float, float, float>{CUDA_C_32F, CUDA_C_32F, CUBLAS_COMPUTE_32F});
  comparison.sweep(Types<double, double, double>{CUDA_C_64F, CUDA_C_64F, CUBLAS_COMPUTE_64F});
  comparison.sweep(Types<std::int8_t, int, int>{CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I});
  comparison.across_a_reset();
  return comparison.report();
}
