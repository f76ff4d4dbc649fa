// aten's linear, matmul, tensordot and einsum choose their product by the number of rows, by
// strides and by who needs a gradient, and the choices round differently. While routing and
// batch-invariant mode are both on, these restate a call so that every batch size makes the same
// choice. Each has aten's signature, and an empty answer leaves the call to aten as it is.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

namespace mygemm::binding::composites {

using at::Tensor;
using Answer = std::optional<Tensor>;

/// Adds the bias before rounding, which aten does for some strides and shapes only.
Answer linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias);
Tensor* linear_out(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                   Tensor& out);

/// Never computes the transposed product, nor one with a vector in TF32.
Answer matmul(const Tensor& a, const Tensor& b);
Tensor* matmul_out(const Tensor& a, const Tensor& b, Tensor& out);

/// Keeps a result of one element on mm. aten would turn to dot, or round each term and sum them.
Answer tensordot(const Tensor& a, const Tensor& b, at::IntArrayRef a_dims, at::IntArrayRef b_dims);
Tensor* tensordot_out(const Tensor& a, const Tensor& b, at::IntArrayRef a_dims,
                      at::IntArrayRef b_dims, Tensor& out);

/// Of two operands, decides from the equation which gives the rows. aten's choice changes where a
/// size is 1.
Answer einsum(std::string_view equation, at::TensorList operands, at::OptionalIntArrayRef path);

}  // namespace mygemm::binding::composites
