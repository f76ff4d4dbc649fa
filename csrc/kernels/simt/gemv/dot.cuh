// The dot form, for a B whose columns are runs of memory, as in x @ weight.T.
//
// A team of one to eight warps owns four columns. A thread owns every lanes-th vector of their K,
// and the team adds up its threads' sums at the end. B is read once; A stays in L1.
#pragma once

#include "kernels/simt/gemv/block.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/prefetch.cuh"

namespace mygemm::gemv {

template <class Element, int kRows>
struct DotThread {
  using Sum = Accumulator<Element>;

  const Element* rows[kRows];
  const Element* columns[kTeamColumns];
  Sum sums[kRows][kTeamColumns];

  /// Adds kCount neighbouring terms from `k` on: one aligned vector, or one element at any strides.
  template <int kCount, int kColumns = kTeamColumns>
  MYGEMM_DEVICE void accumulate(std::int64_t k, std::int64_t a_step, std::int64_t b_step) {
    using Terms = Vector<Element, kCount>;
    Terms b[kColumns];
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      b[j] = *reinterpret_cast<const Terms*>(columns[j] + k * b_step);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Terms a = *reinterpret_cast<const Terms*>(rows[i] + k * a_step);
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
#pragma unroll
        for (int e = 0; e < kCount; ++e) {
          sums[i][j] = multiply_add(convert<Sum>(a[e]), convert<Sum>(b[j][e]), sums[i][j]);
        }
      }
    }
  }
};

template <class Element, int kRows>
__global__ void __launch_bounds__(kThreads, sizeof(Element) < 16 ? 2 : 1)
    dot_kernel(const __grid_constant__ Arguments<Element> arguments) {
  using Sum = Accumulator<Element>;
  constexpr int kOutputs = kRows * kTeamColumns;
  __shared__ Sum warp_sums[kWarps][kOutputs];

  const LinearEpilogue<Element>& epilogue = arguments.epilogue;
  const auto share = Share<Element>::of(arguments);
  const int member = threadIdx.x % arguments.lanes;
  const std::int64_t col = share.col + threadIdx.x / arguments.lanes * kTeamColumns;

  // Rows and columns past the edge repeat the last one; the epilogue drops their sums.
  DotThread<Element, kRows> thread = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    thread.rows[i] = share.a + smaller<std::int64_t>(i, epilogue.m - 1) * arguments.a_strides.row;
  }
  std::int64_t k = share.slice.begin + member * kWidth<Element>;
#pragma unroll
  for (int j = 0; j < kTeamColumns; ++j) {
    thread.columns[j] = share.b + smaller(col + j, epilogue.n - 1) * arguments.b_strides.col;
    if (k < share.slice.end) ptx::prefetch_to_l2(thread.columns[j] + k * arguments.b_strides.row);
  }
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  const std::int64_t end = share.slice.end;
  std::int64_t rest = share.slice.begin;
  if (arguments.a_in_vectors && arguments.b_in_vectors) {
    rest = end / kWidth<Element> * kWidth<Element>;
    if (kRows == 1 && epilogue.n == 1) {
      // A lone dot product has registers to spare, for more of K in flight.
      constexpr int kAtOnce = 8;
      const int stride = arguments.lanes * kWidth<Element>;
#pragma unroll 1
      for (; k + (kAtOnce - 1) * stride < rest; k += kAtOnce * stride) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          thread.template accumulate<kWidth<Element>, 1>(k + i * stride, 1, 1);
        }
      }
    }
#pragma unroll(kRows == 1 ? 2 : 1)
    for (; k < rest; k += arguments.lanes * kWidth<Element>) {
      thread.template accumulate<kWidth<Element>>(k, 1, 1);
    }
  } else if (arguments.ordered) {
    rest = end / kWidth<Element> * kWidth<Element>;
#pragma unroll 1
    for (; k < rest; k += arguments.lanes * kWidth<Element>) {
#pragma unroll(kRows == 1 ? 4 : 2)
      for (int e = 0; e < kWidth<Element>; ++e) {
        thread.template accumulate<1>(k + e, arguments.a_strides.col, arguments.b_strides.row);
      }
    }
  }
  // Here neighbouring threads take neighbouring elements, so their loads still coalesce, and even a
  // short K is one round of loads.
#pragma unroll(kWidth <Element> < 4 ? 2 : kRows == 1 ? 8 : 4)
  for (k = rest + member; k < end; k += arguments.lanes) {
    thread.template accumulate<1>(k, arguments.a_strides.col, arguments.b_strides.row);
  }

  const int warp = threadIdx.x / kWarpSize;
#pragma unroll
  for (int i = 0; i < kOutputs; ++i) {
    const Sum sum = sum_over_lanes(thread.sums[i / kTeamColumns][i % kTeamColumns], 1);
    if (threadIdx.x % kWarpSize == 0) warp_sums[warp][i] = sum;
  }
  __syncthreads();
  if (member < kOutputs) {
    Sum total = {};
    for (int i = 0; i < arguments.lanes / kWarpSize; ++i) {
      total = add(total, warp_sums[warp + i][member]);
    }
    epilogue.store(share.output_entry, member / kTeamColumns, col + member % kTeamColumns, total);
  }
}

}  // namespace mygemm::gemv
