// The steps of a layer that are passes over memory, and no products.
//
// Each token chooses top_k experts. A slot is one such choice, token * top_k + k, and its place is
// its row once the slots are sorted by expert. No size is 0, and there are fewer than 2^30 slots.
// Every array is contiguous. Rows are float16, bfloat16 or float32, and arithmetic is in float32.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "core/dtype.h"
#include "core/problem.h"

namespace mygemm {

/// A stable sort of the slots by expert. Those whose index is out of range come last.
struct SortStep {
  /// A block's counters must fit in shared memory.
  static constexpr int kMostExperts = 1023;
  static constexpr int kMostBlocks = 64;
  static constexpr int kSlotsOfOneBlock = 2048;

  const void* index;  ///< Each slot's expert.
  DType index_dtype;  ///< int32 or int64.
  int slot_count;
  int top_k;
  int experts;
  std::int32_t* offsets;  ///< The place at which each expert's slots end.
  std::int32_t* slots;    ///< By place.
  std::int32_t* tokens;   ///< Likewise.
  std::int32_t* places;   ///< By slot; -1 if its index is out of range.
  /// Scratch memory for kMostBlocks * (experts + 1). Unused if one block has all the slots.
  std::int32_t* counts;
};

/// How a row of 2I factors becomes I hidden values: activation(gate) * up.
struct Gate {
  Activation activation = Activation::silu;
  bool interleaved = false;  ///< The gates are the even columns, rather than the first half.
  /// With a limit it is clamped_silu instead: (u + 1) * g * sigmoid(alpha * g), where
  /// g = min(gate, limit) and u = clamp(up, -limit, limit).
  std::optional<double> limit;
  double alpha = 1.702;
};

/// The router's weight for each slot, in a dtype that rows may have.
struct SlotWeights {
  const void* values = nullptr;  ///< Null stands for ones.
  DType dtype = DType::f32;
};

struct GateStep {
  Gate gate;
  DType dtype;
  int rows;
  int width;  ///< I.
  const void* factors;
  void* hidden;
};

/// Its `hidden`, unless null, receives the hidden values times their slot's weight. Without
/// experts, all that has to do with slots is null.
struct GateBackwardStep : GateStep {
  const void* grad_hidden;  ///< Not yet weighted.
  SlotWeights weights;
  const std::int32_t* slots;
  const std::int32_t* places;
  void* grad_factors;
  float* grad_weights;  ///< By slot; 0 where the place is -1.
};

/// A token's result is the weighted sum of its slots' rows, in the order of k.
struct CombineStep {
  DType dtype;
  int tokens;
  int top_k;
  int width;
  const void* rows;
  SlotWeights weights;
  const std::int32_t* places;
  void* result;
};

/// Below any finite logit, but unlike -Inf it can be subtracted from itself.
inline constexpr float kLowestOrigin = std::numeric_limits<float>::lowest();

/// Follows an exponential product, whose rows' values were the targets' logits. Afterwards a
/// probability other than the target's is its term times the row's scale.
struct SoftmaxStep {
  int rows;
  int cols;
  void* terms;  ///< The product's D, or null if it will not be read.
  std::int64_t pitch;
  const float* patch_values;
  const float* target_logits;
  float* scales;
  float* others;  ///< 1 - the target's probability.
  float* losses;  ///< Minus its logarithm.
};

/// The sum of up to two matrices, each row times its scale.
struct ScaleStep {
  struct Term {
    const void* values;  ///< Null if there is no such term.
    const float* scales;
    std::int64_t scale_stride;
  };

  DType dtype;
  int rows;
  int width;
  Term wide;     ///< In float32.
  Term narrow;   ///< In `dtype`.
  void* result;  ///< May be either term.
  bool result_is_wide;
};

/// Writes `entries` matrices of n x k values, in float16 or bfloat16.
struct DecodeStep {
  Quantization quantization;
  DType dtype;
  int entries;
  int n;
  int k;
  const void* data;
  const void* scales;
  void* result;
};

/// A copy of a matrix in e4m3 with block scales, as a product reads it: K runs along its lines.
///
/// A block's scale is max(largest magnitude * (1 / 448), 2^-126), and a value is stored as
/// value * (1 / scale), each step rounded to nearest. A NaN or Inf makes its block's scale one too.
struct Fp8Copy {
  void* values = nullptr;  ///< Null if it is not wanted. Aligned, as are its entries and lines.
  Strides strides{};       ///< A line is contiguous, and written up to a multiple of 8 bytes.
  Scale scale = Scale::line_blocks;
  float* scales = nullptr;
  Strides scale_strides{};  ///< As Operands has them.
};

struct Fp8Copies {
  Fp8Copy rows;
  Fp8Copy columns;  ///< The transpose.
};

/// Reads a batch of matrices once, at any strides, for both copies.
struct QuantizeStep {
  DType dtype;
  int entries;
  int rows;
  int cols;
  const void* source;
  Strides strides;
  const std::int32_t* gather;  ///< Unless it is null, row i lies at gather[i].
  Fp8Copies copies[1];
};

/// A GateBackwardStep without experts, in float16 or bfloat16, whose results are rounded to that
/// dtype and then quantised. The width is a multiple of 8, and the inputs are aligned.
struct QuantizeGateStep {
  Activation activation;
  DType dtype;
  int rows;
  int cols;  ///< I.
  const void* factors;
  const void* grad_hidden;
  Fp8Copies copies[3];  ///< Of the gate's gradient, up's gradient and the hidden values.
};

}  // namespace mygemm
