// The way from sums in shared memory to a D whose rows do not start on vectors.
//
// Runs along such a row are stored element by element, and each of those instructions writes a
// little of every sector that the warp covers. Here a lane takes a column, so one instruction fills
// neighbouring sectors whole, and L2 sees each of them once.
#pragma once

#include <cstdint>

#include "kernels/epilogue/epilogue.cuh"
#include "ptx/cp_async.cuh"

namespace mygemm {

/// The runs of wider sums are too short for their stores to scatter.
template <class Element>
inline constexpr bool kGainsByColumns = sizeof(Accumulator<Element>) == 4;

/// A thread finishes the kRows outputs from (first_row, col) downwards, given their `sum_at(row)`.
template <int kRows, class Element, class SumAt>
MYGEMM_DEVICE void store_column(const LinearEpilogue<Element>& epilogue, std::int64_t entry,
                                std::int64_t first_row, std::int64_t col, const SumAt& sum_at) {
  using Sum = Accumulator<Element>;
  constexpr int kRun = 4;
  static_assert(kRows % kRun == 0);
  if (epilogue.wide_d() || epilogue.activation != Activation::none ||
      (epilogue.c != nullptr && epilogue.c_strides.row != 0)) {
#pragma unroll 1
    for (int row = 0; row < kRows; row += kRun) {
      Vector<Sum, kRun> run;
#pragma unroll
      for (int i = 0; i < kRun; ++i) run[i] = sum_at(row + i);
      epilogue.transposed().store(entry, col, first_row + row, run);
    }
    return;
  }

  // At most a bias. That takes a third of the instructions, which are most of a short product's.
  if (col >= epilogue.n) return;
  Sum results[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) results[row] = epilogue.scale(sum_at(row));
  if (epilogue.c != nullptr) {
    const Sum bias = epilogue.template load_c<1>(entry, first_row, col)[0];
#pragma unroll
    for (Sum& result : results) result = epilogue.add_c(result, bias);
  }
  const auto rows = static_cast<int>(epilogue.m - first_row);
  Element* to =
      static_cast<Element*>(epilogue.d) + epilogue.d_strides.offset(entry, first_row, col);
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (row < rows) *to = convert<Element>(results[row]);
    ptx::advance(to, epilogue.d_strides.row);
  }
}

}  // namespace mygemm
