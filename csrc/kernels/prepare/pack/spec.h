// The pack step copies a 16-bit operand to a layout that every kernel reads at full speed.
#pragma once

#include <cstdint>

#include "core/math.h"
#include "core/problem.h"
#include "layout/lines.h"

namespace mygemm::pack {

/// An operand that is gathered, rather than realigned, moves in square tiles.
inline constexpr int kTileSide = 64;

constexpr bool takes(DType dtype) { return size_of(dtype) == 2; }

/// Lines keep their direction, unless they are so short that padding each to 16 bytes would
/// multiply the operand's size.
constexpr bool transposes(const layout::Lines& source) {
  return source.length < source.vector_elements() && source.count > source.length;
}

constexpr layout::Lines packed_lines(const layout::Lines& source) {
  layout::Lines lines = source;
  if (transposes(source)) {
    lines.major = source.major == layout::Major::k ? layout::Major::mn : layout::Major::k;
    lines.length = source.count;
    lines.count = source.length;
  }
  // Long lines start on a cache line, so that no 128-byte box straddles two.
  const int long_line = 128 / lines.element_bytes;
  lines.pitch =
      round_up(lines.length, lines.length > 2 * long_line ? long_line : lines.vector_elements());
  lines.step = 1;
  lines.entry_stride = lines.entries == 1 ? 0 : lines.count * lines.pitch;
  lines.aligned = true;
  return lines;
}

/// The packed form of an operand whose rows are M or N and whose columns are K.
constexpr Matrix packed_matrix(DType dtype, const layout::Lines& source) {
  const layout::Lines lines = packed_lines(source);
  const Strides k_major{lines.entry_stride, lines.pitch, 1};
  return {dtype, lines.major == layout::Major::k ? k_major : k_major.transposed(), true, true};
}

}  // namespace mygemm::pack
