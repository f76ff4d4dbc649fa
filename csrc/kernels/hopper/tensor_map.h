// Describes a batch of matrices to TMA: of 8- or 16-bit elements, or of float32, which
// it rounds to tf32 as it loads.
#pragma once

#include <cuda.h>

#include "layout/lines.h"

namespace mygemm::hopper {

/// What one copy instruction moves, and how it lies in shared memory.
struct Box {
  int line_elements;
  int lines;
  bool swizzled;  ///< If so, with a swizzle as wide as a line: 32, 64 or 128 bytes.
};

/// `base` and the strides of `lines` must be multiples of 16 bytes. layout/groups.h describes a
/// `ragged` map, which is of one matrix.
CUtensorMap encode_tensor_map(const void* base, const layout::Lines& lines, const Box& box,
                              bool ragged = false);

}  // namespace mygemm::hopper
