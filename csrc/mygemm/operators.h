// torch_gemm's operators for LibTorch programs. Each goes through PyTorch's dispatcher, so autograd
// and autocast apply. The arguments are those of the Python functions, in the same order.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>

#pragma GCC visibility push(default)
namespace mygemm {

/// a @ b, for (M, K) and (K, N).
at::Tensor mm(const at::Tensor& a, const at::Tensor& b,
              std::optional<at::ScalarType> out_dtype = {},
              std::optional<std::string_view> precision = {},
              std::optional<std::string_view> kernel = {});

/// a @ b for each entry, for (B, M, K) and (B, K, N).
at::Tensor bmm(const at::Tensor& a, const at::Tensor& b,
               std::optional<at::ScalarType> out_dtype = {},
               std::optional<std::string_view> precision = {},
               std::optional<std::string_view> kernel = {});

/// beta * c + alpha * mm(a, b), rounded once.
at::Tensor addmm(const at::Tensor& c, const at::Tensor& a, const at::Tensor& b,
                 const at::Scalar& beta = 1, const at::Scalar& alpha = 1,
                 std::optional<at::ScalarType> out_dtype = {},
                 std::optional<std::string_view> precision = {},
                 std::optional<std::string_view> kernel = {});

/// beta * c + alpha * bmm(a, b), rounded once.
at::Tensor baddbmm(const at::Tensor& c, const at::Tensor& a, const at::Tensor& b,
                   const at::Scalar& beta = 1, const at::Scalar& alpha = 1,
                   std::optional<at::ScalarType> out_dtype = {},
                   std::optional<std::string_view> precision = {},
                   std::optional<std::string_view> kernel = {});

/// a @ b with the ranks and broadcasting of at::matmul.
at::Tensor matmul(const at::Tensor& a, const at::Tensor& b,
                  std::optional<at::ScalarType> out_dtype = {},
                  std::optional<std::string_view> precision = {},
                  std::optional<std::string_view> kernel = {});

/// activation(x @ weight.T + bias). The activations are "relu", "gelu", "gelu_tanh" and "silu".
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias = {},
                  std::optional<std::string_view> activation = {},
                  std::optional<at::ScalarType> out_dtype = {},
                  std::optional<std::string_view> precision = {},
                  std::optional<std::string_view> kernel = {});

/// (a @ b) * scale_a * scale_b + bias, for int8 or 8-bit floats. Those may instead have a
/// scale for each block of 1 x 128 or 128 x 128. It has no derivative.
at::Tensor scaled_mm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& scale_a,
                     const at::Tensor& scale_b, const std::optional<at::Tensor>& bias = {},
                     at::ScalarType out_dtype = at::kBFloat16,
                     std::optional<std::string_view> kernel = {});

/// The same, with one number for all of each operand.
at::Tensor scaled_mm(const at::Tensor& a, const at::Tensor& b, double scale_a, double scale_b,
                     const std::optional<at::Tensor>& bias = {},
                     at::ScalarType out_dtype = at::kBFloat16,
                     std::optional<std::string_view> kernel = {});

/// grouped_mm of 8-bit floats, with scales by row and column or by block. The result is bfloat16
/// by default. It has no derivative.
at::Tensor scaled_grouped_mm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& scale_a,
                             const at::Tensor& scale_b, const std::optional<at::Tensor>& offs = {},
                             std::optional<at::ScalarType> out_dtype = {},
                             std::optional<std::string_view> kernel = {});

/// beta * c + alpha * a @ b, 2-D or batched, where the caller vouches that a @ b and c are
/// symmetric. The lower triangle serves both halves.
at::Tensor symmetric_mm(const at::Tensor& a, const at::Tensor& b,
                        const std::optional<at::Tensor>& c = {}, const at::Scalar& beta = 1,
                        const at::Scalar& alpha = 1, std::optional<std::string_view> precision = {},
                        std::optional<std::string_view> kernel = {});

/// One product for each group, in the four forms of at::_grouped_mm. `offs` holds each group's end
/// as int32, and `bias` a line for each group.
at::Tensor grouped_mm(const at::Tensor& a, const at::Tensor& b,
                      const std::optional<at::Tensor>& offs = {},
                      const std::optional<at::Tensor>& bias = {},
                      std::optional<at::ScalarType> out_dtype = {},
                      std::optional<std::string_view> precision = {},
                      std::optional<std::string_view> kernel = {});

/// activation(x @ gate.T) * (x @ up.T), with one of linear's activations.
at::Tensor gated_linear(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                        std::string_view activation = "silu",
                        std::optional<std::string_view> precision = {},
                        std::optional<std::string_view> kernel = {});

/// gated_linear(x, gate, up) @ down.T. The backward pass does without the hidden values.
at::Tensor gated_mlp(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                     const at::Tensor& down, std::string_view activation = "silu");

/// The cross-entropy of the logits x @ weight.T + linear_bias, a chunk of tokens at a time. The
/// reductions are "mean", "sum" and "none".
at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight,
                                const at::Tensor& target,
                                const std::optional<at::Tensor>& linear_bias = {},
                                std::string_view reduction = "mean",
                                std::int64_t ignore_index = -100, double label_smoothing = 0);

/// A mixture-of-experts layer: for each row of x (T, H), the sum of the gated MLPs that `index`
/// (T, top_k) chooses, times `weights`. gate_up is (E, 2I, H) and down (E, H, I). The activation is
/// one of linear's, or "clamped_silu", to which `limit` and `alpha` belong.
at::Tensor experts(const at::Tensor& x, const at::Tensor& gate_up, const at::Tensor& down,
                   const at::Tensor& index, const at::Tensor& weights,
                   std::string_view activation = "silu",
                   const std::optional<at::Tensor>& gate_up_bias = {},
                   const std::optional<at::Tensor>& down_bias = {}, bool interleaved = false,
                   std::optional<double> limit = {}, double alpha = 1.702);

}  // namespace mygemm
#pragma GCC visibility pop
