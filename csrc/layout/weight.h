// Where a quantised weight's data and scales lie. core/quantized.h defines both.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "core/quantized.h"
#include "layout/lines.h"

namespace mygemm::layout {

/// 4-bit data has a line for this many rows, and this many bytes of it for each kWeightTileK.
inline constexpr int kPackedRows = 8;
inline constexpr int kPackedBytes = kPackedRows * kWeightTileK / 2;

/// Within those bytes, the 16 of one row whose k are 2 * `column` and the next, of every 8.
MYGEMM_HOST_DEVICE constexpr int packed_offset(int row, int column) {
  return (row % kPackedRows * 4 + column) * kVectorBytes;
}

/// Both as lines of 16-bit units.
struct Weight {
  Lines data;
  Lines scales;
  int group_shift;  ///< k >> this is its line of scales.

  static constexpr Weight of(Quantization quantization, std::int64_t entries, std::int64_t n,
                             std::int64_t k) {
    const auto lines = [&](std::int64_t bytes, std::int64_t count) {
      return Lines{
          Major::k, bytes / 2, count, entries, 1, bytes / 2, entries > 1 ? count * bytes / 2 : 0,
          2,        true};
    };
    const auto [format, group_size] = quantization;
    const std::int64_t rows = round_up(n, kWeightTileN);
    int shift = group_size == 0 ? 31 : format == WeightFormat::mxfp4 ? 7 : 0;
    while (shift < 31 && 1 << shift < group_size) ++shift;
    return {has_4_bits(format) ? lines(ceil_div(k, kWeightTileK) * kPackedBytes, rows / kPackedRows)
                               : lines(round_up(k, kWeightRowBytes), n),
            lines(4 * rows, words_per_row(format, group_size, k)), shift};
  }

  /// The lines of scales that kWeightTileK of K meet.
  MYGEMM_HOST_DEVICE static constexpr int scale_lines(int group_shift) {
    return larger(kWeightTileK >> group_shift, 1);
  }
};

}  // namespace mygemm::layout
