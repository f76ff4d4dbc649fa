// The convert step rewrites operands in a dtype for which there is a kernel.
//
// It widens the bfloat16 operand of a mixed product to float32, and 8-bit floats to float16. And it
// makes a complex128 product a float64 one of twice the width and depth: A's rows hold real and
// imaginary parts in turn, and each element of B becomes the block ((re, im), (-im, re)).
#pragma once

#include <cstdint>

#include "core/math.h"
#include "core/problem.h"
#include "layout/lines.h"

namespace mygemm::conversion {

/// What becomes of each element. The last two double K, and `block` doubles the lines as well.
enum class Kind : std::uint8_t { unchanged, to_float16, to_float32, parts, block };

/// An operand seen as M or N rows by K, and its copy.
struct Conversion {
  Kind kind;
  layout::Lines source;
  Matrix result;
  double bytes;  ///< Of the copy.
};

/// Memory keeps its direction, so that reads and writes both run along lines.
constexpr Conversion conversion(Kind kind, const Matrix& matrix, const layout::Lines& source) {
  if (kind == Kind::unchanged) return {kind, source, matrix, 0};
  const bool from_complex = kind == Kind::parts || kind == Kind::block;
  const DType widened = kind == Kind::to_float16 ? DType::f16 : DType::f32;
  const DType dtype = from_complex ? DType::f64 : widened;
  const std::int64_t k = source.k() * (from_complex ? 2 : 1);
  const std::int64_t extent = source.extent() * (kind == Kind::block ? 2 : 1);
  const bool k_major = source.major == layout::Major::k;
  const std::int64_t pitch = round_up(k_major ? k : extent, kVectorBytes / size_of(dtype));
  // Unsigned, since a plan that is yet to be refused may ask for more than 63 bits can count.
  const auto entry = static_cast<std::uint64_t>(k_major ? extent : k) * pitch;
  const Strides strides{source.entries == 1 ? 0 : static_cast<std::int64_t>(entry), pitch, 1};
  return {kind,
          source,
          {dtype, k_major ? strides : strides.transposed(), true},
          static_cast<double>(source.entries) * static_cast<double>(k_major ? extent : k) *
              static_cast<double>(pitch) * size_of(dtype)};
}

/// A complex matrix whose columns are neighbours, as a real one of twice as many.
constexpr Matrix as_real(const Matrix& matrix) {
  return {matrix.dtype == DType::c64 ? DType::f32 : DType::f64,
          {2 * matrix.strides.batch, 2 * matrix.strides.row, 1},
          matrix.aligned};
}

/// The sizes, C and D of a complex product as a real one. The caller supplies A and B.
constexpr Problem as_real(Problem problem) {
  problem.n *= 2;
  problem.k *= 2;
  problem.c = as_real(problem.c);
  problem.d = as_real(problem.d);
  problem.structure = Structure::dense;
  return problem;
}

/// Whether a real epilogue can finish that product.
constexpr bool finishes_as_real(const Problem& problem) {
  const bool in_rows = problem.d.strides.col == 1 && (!problem.has_c || problem.c.strides.col == 1);
  return !problem.complex_factors && (in_rows || problem.n == 1);
}

constexpr Conversion conversion_of_a(const Problem& problem) {
  const Matrix& a = problem.a;
  const layout::Lines lines = layout::lines_of_a(problem);
  if (a.dtype == DType::c128) {
    return a.strides.col == 1 ? conversion(Kind::unchanged, as_real(a), lines)
                              : conversion(Kind::parts, a, lines);
  }
  if (is_8_bit_float(a.dtype)) return conversion(Kind::to_float16, a, lines);
  return conversion(a.dtype == DType::bf16 ? Kind::to_float32 : Kind::unchanged, a, lines);
}

constexpr Conversion conversion_of_b(const Problem& problem) {
  if (problem.b.dtype != DType::c128) return conversion_of_a(problem.transposed());
  return conversion(Kind::block, problem.b.transposed(), layout::lines_of_b(problem));
}

/// The product of the converted operands.
constexpr Problem converted(const Problem& problem) {
  Problem result = problem.dtype() == DType::c128 ? as_real(problem) : problem;
  result.a = conversion_of_a(problem).result;
  result.b = conversion_of_b(problem).result.transposed();
  return result;
}

}  // namespace mygemm::conversion
