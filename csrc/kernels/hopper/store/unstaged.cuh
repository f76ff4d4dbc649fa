// The ways out straight from registers. Four lanes' pairs of 4-byte results are as long as a
// sector, so those need no shared memory, which leaves all of it to the stages.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/hopper/store/output.cuh"
#include "ptx/store.cuh"

namespace mygemm::hopper {

/// For a row that starts anywhere. L2 takes several times as long over part of a sector as over a
/// whole one, so the pairs are regrouped until each store of the four lanes is one sector.
template <class Word, int kCount>
MYGEMM_DEVICE void write_skewed(Word* start, int cols, const Vector<Word, kCount>& words,
                                int lane) {
  using Pair = Vector<Word, 2>;
  constexpr int kPairs = kCount / 2;
  const int place = lane % 4;
  const auto skew = static_cast<int>(reinterpret_cast<std::uintptr_t>(start) / sizeof(Word) % 8);
  // At an odd address, a lane pairs its first word with the word to the left of that.
  const bool odd = skew % 2 == 1;
  const int first_col = 2 * place - skew % 2;
  // A lane whose pair falls into the next sector holds it back for one store.
  const bool late = first_col + skew >= 8;
  Pair held = {};
#pragma unroll
  for (int j = 0; j <= kPairs; ++j) {
    const Word first = words[smaller(2 * j, kCount - 2)];
    const Word second = words[smaller(2 * j + 1, kCount - 1)];
    const Word left = __shfl_sync(0xFFFFFFFF, place == 3 ? words[larger(2 * j - 1, 0)] : second,
                                  (place + 3) % 4, 4);
    const Pair own{{odd ? left : first, odd ? first : second}};
    const Pair pair{{late ? held[0] : own[0], late ? held[1] : own[1]}};
    held = own;
    const int col = 8 * j + (late ? first_col - 8 : first_col);
    const bool has_first = (j > 0 || col >= 0) && col < cols;
    const bool has_second = (j > 0 || col + 1 >= 0) && col + 1 < cols;
    if (has_first && has_second) ptx::store_pair(start + col, pair[0], pair[1]);
    if (has_first && !has_second) start[col] = pair[0];
    if (j == 0 && !has_first && has_second) start[col + 1] = pair[1];
  }
}

/// A patch of 4-byte results, to a row-major D.
template <class Output, class Word, int kCount>
MYGEMM_DEVICE void write_word_rows(const Output& output, const Vector<Word, kCount>& results,
                                   int block, int patch) {
  const auto& e = output.epilogue;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Vector<Word, kCount / 2> words;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) words[i] = results[i / 2 * 4 + 2 * half + i % 2];
    const int row = output.row(block, half);
    Word* const start = static_cast<Word*>(e.d) +
                        e.d_strides.offset(output.job.output_entry, row, 0) + output.job.col +
                        patch * kPatchCols;
    const int cols = output.rows_from(row) > 0 ? output.cols() - patch * kPatchCols : 0;
    const auto write_sectors = [&](auto reuse) {
      const int first_col = output.lane % 4 * 2;
#pragma unroll
      for (int j = 0; j < kCount / 4; ++j) {
        if (8 * j < cols - first_col) {
          ptx::store_pair<decltype(reuse)::value>(start + first_col + 8 * j, words[2 * j],
                                                  words[2 * j + 1]);
        }
      }
    };
    if (!output.setup.in_sectors) {
      write_skewed(start, smaller(cols, 2 * kCount), words, output.lane);
    } else if (output.setup.d_outgrows_l2) {
      write_sectors(std::integral_constant<ptx::Reuse, ptx::Reuse::once>{});
    } else {
      write_sectors(std::integral_constant<ptx::Reuse, ptx::Reuse::often>{});
    }
  }
}

/// The same to a column-major D, if the lane's two rows are neighbours.
template <class Output, class Word, int kCount>
MYGEMM_DEVICE void write_column_pairs(const Output& output, const Vector<Word, kCount>& results,
                                      int block, int patch) {
  const auto& e = output.epilogue;
  const int row = output.row(block, 0);
  const int own_col = patch * kPatchCols + output.lane % 4 * 2;
  const int cols = output.rows_from(row) > 0 ? output.cols() - own_col : 0;
  Word* const first = static_cast<Word*>(e.d) +
                      e.d_strides.offset(output.job.output_entry, row, output.job.col + own_col);
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const int col = i / 2 * 8 + i % 2;
    const int upper = i / 2 * 4 + i % 2;
    if (col < cols) {
      ptx::store_pair(first + col * e.d_strides.col, results[upper], results[upper + 2]);
    }
  }
}

/// The narrow last patch of 16-bit results, to aligned rows. Neighbouring lanes swap a pair, so
/// that four lanes fill a sector.
template <class Output, int kCount>
MYGEMM_DEVICE void write_narrow_rows(const Output& output,
                                     const Vector<std::uint32_t, kCount>& pairs, int block,
                                     int patch) {
  const auto& e = output.epilogue;
  const bool is_odd = output.lane % 2 == 1;
  const int own_col = patch * kPatchCols + output.lane % 2 * 8 + (output.lane & 2) * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = output.row(block, half);
    const int cols = output.rows_from(row) > 0 ? output.cols() - own_col : 0;
    auto* const start = reinterpret_cast<std::uint32_t*>(
        static_cast<std::uint16_t*>(e.d) + output.job.output_entry * e.d_strides.batch +
        std::int64_t{row} * static_cast<int>(e.d_strides.row) + (output.job.col + own_col));
#pragma unroll
    for (int j = 0; j < Output::Tile::kOutputCols % kPatchCols / 16; ++j) {
      const std::uint32_t left = pairs[4 * j + half];
      const std::uint32_t right = pairs[4 * j + 2 + half];
      const std::uint32_t other = __shfl_xor_sync(0xFFFFFFFF, is_odd ? left : right, 1);
      if (16 * j < cols)
        ptx::store_pair(start + 8 * j, is_odd ? other : left, is_odd ? right : other);
    }
  }
}

/// A patch of any values, to a D with any `strides`. With kLowerOnly, none above the diagonal.
template <bool kLowerOnly, class Output, class Value, int kCount>
MYGEMM_DEVICE void scatter(const Output& output, const Strides& strides,
                           const Vector<Value, kCount>& values, int block, int patch) {
  // A fresh lane keeps this rare way's addresses out of the registers that the others need.
  const int own_col = patch * kPatchCols + ptx::fresh_lane() % 4 * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = output.row(block, half);
    const int end = kLowerOnly ? smaller(output.cols(), row + 1 - output.job.col) : output.cols();
    const int cols = output.rows_from(row) > 0 ? end - own_col : 0;
    Value* to = static_cast<Value*>(output.epilogue.d) +
                strides.offset(output.job.output_entry, row, output.job.col + own_col);
#pragma unroll
    for (int j = 0; j < kCount / 4; ++j, to += 8 * strides.col) {
      if (8 * j < cols) to[0] = values[4 * j + 2 * half];
      if (8 * j + 1 < cols) to[strides.col] = values[4 * j + 2 * half + 1];
    }
  }
}

}  // namespace mygemm::hopper
