// Writes 4-byte results straight from registers. A thread holds pairs of neighbours in a row, eight
// columns apart (warp_output.cuh has the map), so four lanes' pairs are as long as a sector. Unlike
// 16-bit results they need no shared memory, which leaves all of it to the stages.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/math.h"
#include "kernels/common/numeric.cuh"
#include "kernels/hopper/pieces/setup.h"

namespace mygemm::hopper {

/// Registers cannot be indexed by a variable. This calls `take(index)` with a constant instead, so
/// that an epilogue can be a loop over parts of the sums, and its code exist only once.
template <int kCount, class Take>
MYGEMM_DEVICE void as_constant(int index, Take take) {
  if constexpr (kCount > 1) {
    if (index < kCount - 1) return as_constant<kCount - 1>(index, take);
  }
  take(std::integral_constant<int, kCount - 1>{});
}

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
    if (has_first && has_second) *reinterpret_cast<Pair*>(start + col) = pair;
    if (has_first && !has_second) start[col] = pair[0];
    if (j == 0 && !has_first && has_second) start[col + 1] = pair[1];
  }
}

/// Called by a whole warp. `start` is where the four lanes' part of their row begins, and `cols` of
/// the row lie in D from there on.
template <class Word, int kCount>
MYGEMM_DEVICE void write_words(Word* start, int cols, const Vector<Word, kCount>& words, int lane,
                               Words way) {
  static_assert(sizeof(Word) == 4);
  const auto write_sectors = [&](auto store) {
    const int first_col = lane % 4 * 2;
#pragma unroll
    for (int j = 0; j < kCount / 2; ++j) {
      if (8 * j < cols - first_col) {
        store(reinterpret_cast<uint2*>(start + first_col + 8 * j),
              reinterpret_cast<const uint2&>(words[2 * j]));
      }
    }
  };
  if (way == Words::skewed) {
    write_skewed(start, smaller(cols, 4 * kCount), words, lane);
  } else if (way == Words::streamed) {
    write_sectors([](uint2* address, uint2 pair) { __stcs(address, pair); });
  } else {
    write_sectors([](uint2* address, uint2 pair) { *address = pair; });
  }
}

}  // namespace mygemm::hopper
