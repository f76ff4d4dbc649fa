// Matrices in e4m3 with block scales: how they lie in memory, and how they are made.
#pragma once

#include <cstdint>

#include "binding/call.h"
#include "core/passes.h"

namespace mygemm::binding {

/// How many lines share a scale, as a schema holds it.
enum class Blocks : std::uint8_t { none = 0, lines = 1, squares = kScaleBlock };

/// A matrix, or a stack of them, with K along its lines. The product of two is a @ b.T.
struct Fp8Matrix {
  at::Tensor values;  ///< (lines, K), with a pitch that TMA can load. Undefined if not wanted.
  at::Tensor scales;  ///< (lines or squares of them, blocks of K), column-major.

  /// With nothing in it yet, on the device of `like`. That may be Meta.
  static Fp8Matrix empty(const at::Tensor& like, c10::SymIntArrayRef sizes, Blocks blocks);

  /// A view of one matrix, which starts and ends between its blocks.
  Fp8Matrix narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const;

  /// For a kernel to fill.
  Fp8Copy destination() const;

  /// They are alike for a single line.
  Blocks blocks() const {
    return scales.size(-2) == values.size(-2) ? Blocks::lines : Blocks::squares;
  }
};

/// A matrix and its transpose, each with blocks of its own.
struct Fp8Pair {
  Fp8Matrix rows;
  Fp8Matrix columns;

  /// `sizes` are the matrix's.
  static Fp8Pair empty(const at::Tensor& like, c10::SymIntArrayRef sizes, Blocks rows,
                       Blocks columns);

  Fp8Pair narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const {
    return {rows.narrow(dim, start, length), columns.narrow(1 - dim, start, length)};
  }

  Fp8Copies destination() const { return {rows.destination(), columns.destination()}; }
};

constexpr Blocks blocks_if(bool is_wanted, Blocks blocks) {
  return is_wanted ? blocks : Blocks::none;
}

/// Raises for a GPU without kernels for block scales. The CPU emulates them.
void check_has_fp8(c10::Device device);

/// Quantises float16, bfloat16 or float32 of any strides, as Fp8Copy defines it, with the same bits
/// on every device. If there are int32 `places`, row i is source[places[i]].
void quantize_into(const Fp8Pair& copies, const at::Tensor& source,
                   const at::Tensor& places = kNoTensor);

/// The same, into new tensors.
Fp8Pair quantize_fp8(const at::Tensor& source, Blocks rows, Blocks columns,
                     const at::Tensor& places = kNoTensor);

}  // namespace mygemm::binding
