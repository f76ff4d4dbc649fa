// What the shapes of a scaled call's scales mean: one for a whole line, or one for each block of K.
// A line is a row of A or a column of B.
#pragma once

#include <c10/util/DimVector.h>

#include <cstdint>

#include "binding/call.h"
#include "core/problem.h"

namespace mygemm::binding {

/// One operand of a scaled call, with its scales. It borrows from the call.
class ScaledOperand {
 public:
  static ScaledOperand a_of(const Call& call) { return {call, call.a, call.scale_a, -1}; }
  static ScaledOperand b_of(const Call& call) { return {call, call.b, call.scale_b, -2}; }

  /// That of the operand with a K of 1. Where K is cut, the groups come first.
  c10::SymDimVector line_sizes() const;

  /// That of the operand in blocks of K, each of `lines` lines.
  c10::SymDimVector block_sizes(std::int64_t lines) const;

  /// Whether the scales broadcast to line_sizes(). They may lack its K, and where K is cut be flat.
  bool fits_lines() const;
  bool fits_blocks() const;

  // The rest is for a checked call, whose sizes are not symbolic.

  /// A view of scales by line, with line_sizes().
  at::Tensor line_scales() const;

  /// Block scales, with those of a square repeated for each of its lines.
  at::Tensor line_block_scales() const;

  /// Scales by line as the kernels read them: one, or all of line_sizes() side by side.
  at::Tensor packed_line_scales() const;

  /// The values times their block scales, in float32.
  at::Tensor dequantized_blocks() const;

  /// As Problem and Operands have them.
  Scale kind(bool in_blocks) const;
  Strides scale_strides(bool in_blocks) const;

 private:
  ScaledOperand(const Call& call, const at::Tensor& values, const at::Tensor& scales, int k_dim)
      : call_(call), values_(values), scales_(scales), k_dim_(k_dim), line_dim_(-3 - k_dim) {}

  const Call& call_;
  const at::Tensor& values_;
  const at::Tensor& scales_;
  int k_dim_;  ///< Counted from the end, as is the next.
  int line_dim_;
};

/// Raises unless both scales go by line, or both by block. Symbolic sizes stay symbolic.
void check_scale_shapes(const Call& call);

/// Of a checked call. Shapes that fit both readings go by block where the two differ, which takes a
/// K that is cut, and by line where they agree.
bool has_block_scales(const Call& call);

}  // namespace mygemm::binding
