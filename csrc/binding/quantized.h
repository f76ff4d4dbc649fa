// The steps on quantised weights, below the dispatcher. None synchronises.
#pragma once

#include <cstdint>

#include "binding/call.h"
#include "core/quantized.h"

namespace mygemm::binding {

/// A weight (N, K), or a stack (E, N, K), that has passed the checks. It borrows its tensors, which
/// are contiguous and aligned to 16 bytes, and lie as core/quantized.h says. A stack's have E in
/// front. No size is 0.
struct Quantized {
  const at::Tensor& data;  ///< int32, or int8 for the bytes of either 8-bit format.
  const at::Tensor& scales;
  WeightFormat format;
  std::int64_t group_size;  ///< As Quantization has it. mxfp4's is 32.
  std::int64_t n;
  std::int64_t k;
  at::ScalarType dtype;  ///< The activations': float16, bfloat16 or float32.
};

/// Of quantized_product without a bias.
Problem problem_of(const at::Tensor& x, const Quantized& weight);

/// (N, K) or (E, N, K), contiguous.
at::Tensor dequantize(const Quantized& weight);

/// x @ dequantize(weight).T + bias: (M, N). `x` is (M, K) with any strides, and M may be 0. `bias`
/// is (N) with any stride, or undefined.
at::Tensor quantized_product(const at::Tensor& x, const Quantized& weight, const at::Tensor& bias,
                             const Keywords& keywords);

/// grouped_mm(rows, dequantize(stack).mT, offsets, bias): (S, N), of (S, K). `bias` is (E, N) with
/// any strides, or undefined. Rows past the last offset may hold anything.
at::Tensor quantized_grouped_product(const at::Tensor& rows, const Quantized& stack,
                                     const at::Tensor& offsets, const at::Tensor& bias);

}  // namespace mygemm::binding
