// What both forms of the matrix-vector kernel share: arguments, and a block's share of the work.
#pragma once

#include <cstdint>

#include "kernels/epilogue/epilogue.cuh"
#include "kernels/launch.h"
#include "kernels/simt/gemv/spec.h"
#include "layout/k_slice.h"

namespace mygemm::gemv {

inline constexpr int kWarps = kThreads / kWarpSize;

template <class Element>
inline constexpr int kWidth = load_width(sizeof(Element));

template <class Element>
using Run = Vector<Element, kWidth<Element>>;

template <class Element>
struct Arguments {
  const Element* a;
  const Element* b;
  Strides a_strides;
  Strides b_strides;
  std::int64_t k;
  int splits;
  int lanes;
  int block_columns;
  unsigned strips;    ///< Blocks across N.
  bool a_in_vectors;  ///< Along K.
  bool b_in_vectors;  ///< Along its lines.
  bool ordered;
  LinearEpilogue<Element> epilogue;
};

/// A strip of columns, over one slice of K, of one entry.
template <class Element>
struct Share {
  const Element* a;
  const Element* b;
  std::int64_t output_entry;
  std::int64_t col;
  layout::KSlice slice;

  static MYGEMM_DEVICE Share of(const Arguments<Element>& arguments) {
    const unsigned output_entry = blockIdx.x / arguments.strips;
    const std::int64_t entry = output_entry / arguments.splits;
    return {arguments.a + entry * arguments.a_strides.batch,
            arguments.b + entry * arguments.b_strides.batch, output_entry,
            std::int64_t{blockIdx.x % arguments.strips} * arguments.block_columns,
            layout::k_slice(arguments.k, arguments.splits, output_entry % arguments.splits)};
  }
};

/// Adds `value` over the lanes that differ only in bits `lowest` and above, in a fixed order.
template <class Sum>
MYGEMM_DEVICE Sum sum_over_lanes(Sum value, int lowest) {
  if constexpr (kIsComplex<Sum>) {
    return {sum_over_lanes(value.real, lowest), sum_over_lanes(value.imag, lowest)};
  } else {
#pragma unroll
    for (int bit = kWarpSize / 2; bit > 0; bit /= 2) {
      if (bit >= lowest) value += __shfl_xor_sync(0xFFFFFFFF, value, bit);
    }
    return value;
  }
}

}  // namespace mygemm::gemv
