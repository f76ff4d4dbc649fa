// The order in which blocks visit the tiles of an output.
#pragma once

#include "core/math.h"
#include "layout/divisor.h"

namespace mygemm::layout {

struct TilePosition {
  int row;
  int col;
};

/// Tiles that run at the same time should form a square, which reads the fewest rows of A and
/// columns of B through L2. So the output is cut into bands of `band` tile rows, each walked a
/// column at a time. Odd bands run backwards, to start on the columns of B that are still cached.
struct TileOrder {
  int rows = 0;
  int cols = 0;
  int band = 0;  ///< From 1 to rows.

  constexpr TileOrder() = default;
  constexpr TileOrder(int tile_rows, int tile_cols, int band_rows)
      : rows(tile_rows),
        cols(tile_cols),
        band(band_rows),
        band_tiles_(Divisor::of(std::int64_t{band} * cols)),
        height_(Divisor::of(band)),
        last_height_(Divisor::of((rows - 1) % band + 1)) {}

  MYGEMM_HOST_DEVICE constexpr int count() const { return rows * cols; }

  MYGEMM_HOST_DEVICE constexpr TilePosition operator[](int index) const {
    const Divisor::Result in_band = band_tiles_.divide(index);
    const int first_row = in_band.quotient * band;
    const Divisor::Result in_col = rows - first_row > band ? height_.divide(in_band.remainder)
                                                           : last_height_.divide(in_band.remainder);
    return {first_row + in_col.remainder,
            in_band.quotient % 2 == 0 ? in_col.quotient : cols - 1 - in_col.quotient};
  }

 private:
  Divisor band_tiles_{};
  Divisor height_{};
  Divisor last_height_{};
};

}  // namespace mygemm::layout
