// Operands as K-major planes of bytes, the only order in which wgmma reads 8-bit values.
//
// An 8-bit operand is one plane. A wider integer is the sum of its unsigned bytes, each shifted by
// its position, and modulo its width only the products of bytes i and j with i + j below its size
// count. A line of A holds its planes in rising order and a line of B in falling order. So all the
// products of position p = i + j are one uint8 product: A's first p + 1 planes by B's last p + 1.
#pragma once

#include <cstdint>

#include "core/math.h"
#include "core/problem.h"
#include "layout/lines.h"

namespace mygemm::bytes {

constexpr bool is_wide_integer(DType dtype) { return is_integer(dtype) && size_of(dtype) > 1; }

/// K, padded with zeros. Long planes start on a cache line, so that no box straddles two.
constexpr std::int64_t plane_length(std::int64_t k) {
  return round_up(k, k > 256 ? 128 : kVectorBytes);
}

constexpr std::int64_t pitch_of(const layout::Lines& source) {
  return source.element_bytes * plane_length(source.k());
}

constexpr double scratch_bytes(const layout::Lines& source) {
  return static_cast<double>(source.entries) * static_cast<double>(source.extent()) *
         static_cast<double>(pitch_of(source));
}

/// The planes of an operand whose rows are M or N and whose columns are K.
constexpr Matrix planes_of(DType dtype, const layout::Lines& source) {
  // Unsigned, since a plan that is yet to be refused may ask for more than 63 bits can count.
  const auto entry = static_cast<std::uint64_t>(source.extent()) * pitch_of(source);
  return {dtype, {source.entries == 1 ? 0 : static_cast<std::int64_t>(entry), pitch_of(source), 1}};
}

/// The product of position 0 of wide integers. Its C and D mean nothing.
constexpr Problem lowest_product(const Problem& problem) {
  Problem product = problem;
  product.a = planes_of(DType::u8, layout::lines_of_a(problem));
  product.b = planes_of(DType::u8, layout::lines_of_b(problem)).transposed();
  product.k = plane_length(problem.k);
  return product;
}

constexpr Problem product_at(int position, Problem lowest) {
  lowest.k *= position + 1;
  return lowest;
}

/// Sums have 32 bits. In an int64 product those of positions 0 to 3 must not wrap, and a slice of
/// position 3 has four terms of up to 255 * 255 for each k.
inline constexpr std::int64_t kLongestInt64Slice = 16384;

}  // namespace mygemm::bytes
