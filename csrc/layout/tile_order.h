// The order in which blocks visit the tiles of an output.
#pragma once

#include "core/math.h"

namespace mygemm::layout {

struct TilePosition {
  int row;
  int col;
};

/// Tiles that run at the same time should form a square, which reads the fewest rows of A and
/// columns of B through L2. So the output is cut into bands of `band` tile rows, each walked a
/// column at a time. Odd bands run backwards, to start on the columns of B that are still cached.
struct TileOrder {
  int rows;
  int cols;
  int band;  ///< From 1 to rows.

  MYGEMM_HOST_DEVICE constexpr int count() const { return rows * cols; }

  MYGEMM_HOST_DEVICE constexpr TilePosition operator[](int index) const {
    const int band_index = index / (band * cols);
    const int within = index - band_index * band * cols;
    const int first_row = band_index * band;
    const int height = smaller(band, rows - first_row);
    const int col = within / height;
    return {first_row + within - col * height, band_index % 2 == 0 ? col : cols - 1 - col};
  }
};

}  // namespace mygemm::layout
