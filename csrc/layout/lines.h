// An operand as memory holds it: lines of neighbouring elements, a pitch apart. Whether a matrix is
// row- or column-major matters to a kernel only as K-major or MN-major.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "core/math.h"
#include "core/problem.h"

namespace mygemm::layout {

/// The axis along which an operand's lines run: K, or the operand's other axis (M or N).
enum class Major : std::uint8_t { k, mn };

/// The elements in the smallest asynchronous copy.
MYGEMM_HOST_DEVICE constexpr int word_elements(int element_bytes) {
  return larger(4 / element_bytes, 1);
}

/// Strides are in elements. Those that no index multiplies are given harmless values.
struct Lines {
  Major major;
  std::int64_t length;   ///< Elements in a line.
  std::int64_t count;    ///< Lines in an entry of the batch.
  std::int64_t entries;  ///< 1 if the whole batch shares one matrix.
  std::int64_t step;     ///< Between the elements of a line.
  std::int64_t pitch;
  std::int64_t entry_stride;
  int element_bytes;
  bool aligned;

  constexpr int vector_elements() const { return kVectorBytes / element_bytes; }

  /// Each line is a run of memory of its own.
  constexpr bool dense() const { return step == 1 && pitch >= length; }

  /// A run of `width` elements that starts at a multiple of `width` is one aligned vector.
  constexpr bool has_vectors(int width) const {
    return aligned && step == 1 && pitch % width == 0 && entry_stride % width == 0;
  }

  constexpr bool has_words() const { return has_vectors(word_elements(element_bytes)); }

  /// Each line is dense and starts on a 16-byte boundary.
  constexpr bool vectorizable() const { return dense() && has_vectors(vector_elements()); }

  constexpr std::int64_t k() const { return major == Major::k ? length : count; }
  constexpr std::int64_t extent() const { return major == Major::k ? count : length; }

  /// Of the elements alone.
  constexpr double bytes() const {
    return static_cast<double>(entries) * static_cast<double>(count) * static_cast<double>(length) *
           element_bytes;
  }

  /// Elements from the first to just past the last, if there are any.
  constexpr std::int64_t span() const {
    return (entries - 1) * entry_stride + (count - 1) * pitch + (length - 1) * step + 1;
  }
};

/// `matrix` is `extent` x `k`, of which only `k` may be 0.
constexpr Lines lines_of(const Matrix& matrix, std::int64_t batch, std::int64_t extent,
                         std::int64_t k) {
  const Strides& strides = matrix.strides;
  // The stride of an axis of size 1 means nothing, so such an axis is a last resort, taken only
  // because a line of one element is always dense.
  const auto rank = [](std::int64_t size, std::int64_t stride) -> std::int64_t {
    if (size == 1) return 1;
    return stride == 1 ? 0 : stride + 2;
  };
  const bool k_major = rank(k, strides.col) <= rank(extent, strides.row);

  Lines lines{};
  lines.major = k_major ? Major::k : Major::mn;
  lines.length = k_major ? k : extent;
  lines.count = k_major ? extent : k;
  lines.entries = strides.batch == 0 ? 1 : batch;
  lines.element_bytes = size_of(matrix.dtype);
  lines.aligned = matrix.aligned;
  lines.step = k_major ? strides.col : strides.row;
  lines.pitch = k_major ? strides.row : strides.col;
  lines.entry_stride = lines.entries == 1 ? 0 : strides.batch;
  if (lines.length == 1) lines.step = 1;
  if (lines.count == 1) lines.pitch = round_up(lines.length, lines.vector_elements());
  return lines;
}

constexpr Lines lines_of_a(const Problem& problem) {
  return lines_of(problem.a, problem.batch, problem.m, problem.k);
}

constexpr Lines lines_of_b(const Problem& problem) {
  return lines_of(problem.b.transposed(), problem.batch, problem.n, problem.k);
}

/// For C or D, whose rows are the lines when `major` is Major::k.
constexpr Lines lines_of_output(const Matrix& matrix, const Problem& problem) {
  return lines_of(matrix, problem.batch, problem.m, problem.n);
}

/// Whether an output has dense rows of several runs of `width`, which are not all aligned vectors.
constexpr bool has_skewed_rows(const Lines& output, int width) {
  return output.major == Major::k && output.step == 1 && output.length > width &&
         !output.has_vectors(smaller(width, output.vector_elements()));
}

}  // namespace mygemm::layout
