// The steps of the loss that are no plain products: the softmax of a chunk of tokens, which touches
// every logit, and the scaling of gradients.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace mygemm::binding {

/// The probabilities p of t tokens. The last three are (t), in float32, or float64 for that dtype.
struct Softmax {
  /// (t, V) in the dtype of x, with rows a multiple of kPitchBytes apart. The target's column is
  /// zero, and in every other p = terms * scale.
  at::Tensor terms;
  at::Tensor scale;   ///< In float16 it must be scale_for's.
  at::Tensor others;  ///< 1 - p[target].
  at::Tensor loss;    ///< -log p[target].
};

inline constexpr std::int64_t kPitchBytes = 128;

/// Lifts the small probabilities into float16's range, which they would otherwise fall below.
constexpr double scale_for(at::ScalarType dtype) { return dtype == at::kHalf ? 0x1p-15 : 1; }

/// For t > 0 tokens. `bias` may be undefined, every `target` is in range, and `target_rows` is
/// weight[target]. Without `keep_terms` only the loss is defined.
Softmax softmax_of_chunk(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                         const at::Tensor& target, const at::Tensor& target_rows, bool keep_terms);

/// Rows, and a wide scale for each, (t, 1), or one for all. Both are undefined for no term.
struct ScaledRows {
  at::Tensor rows;
  at::Tensor scales;
};

/// Writes the sum of the two to `result` and returns that, rounded once. `wide` is in float32, or
/// float64 for that dtype, and may be the result itself.
at::Tensor sum_of_scaled(const ScaledRows& wide, const ScaledRows& narrow, at::Tensor result);

/// The length of the chunks that share out `tokens` > 0 evenly, in whole tiles, with about `bytes`
/// each at most.
std::int64_t chunk_length(std::int64_t tokens, std::int64_t bytes_per_token, std::int64_t bytes);

}  // namespace mygemm::binding
