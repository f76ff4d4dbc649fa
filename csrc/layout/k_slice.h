// How K is cut when several blocks share the sum of one output.
#pragma once

#include <cstdint>

#include "core/math.h"

namespace mygemm::layout {

/// Slices start at multiples of this in every kernel, so equal splits give equal partial sums.
inline constexpr int kSliceUnit = 64;

struct KSlice {
  std::int64_t begin;
  std::int64_t end;
};

/// The most slices that leave none empty.
MYGEMM_HOST_DEVICE constexpr std::int64_t max_splits(std::int64_t k) {
  return larger<std::int64_t>(ceil_div(k, kSliceUnit), 1);
}

/// K in `splits` slices. Lengths differ by at most one unit, the longer ones first.
struct KSlices {
  std::int64_t k;
  int units_each;
  int longer;

  static MYGEMM_HOST_DEVICE constexpr KSlices of(std::int64_t k, int splits) {
    // K is at most kMaxExtent, so 32-bit division, which is several times faster, will do.
    const int units = static_cast<int>(ceil_div(k, kSliceUnit));
    return {k, units / splits, units % splits};
  }

  MYGEMM_HOST_DEVICE constexpr KSlice operator[](int index) const {
    const std::int64_t first = index * units_each + smaller(index, longer);
    const std::int64_t last = first + units_each + (index < longer ? 1 : 0);
    return {first * kSliceUnit, smaller(last * kSliceUnit, k)};
  }
};

MYGEMM_HOST_DEVICE constexpr KSlice k_slice(std::int64_t k, int splits, int index) {
  return KSlices::of(k, splits)[index];
}

}  // namespace mygemm::layout
