// The axpy form, for a B whose rows are runs of memory.
//
// A block owns a strip of columns, `lanes` vectors wide. A thread owns one vector of the strip in
// every (threads / lanes)-th row of B, scales it by that row's element of A, and adds it to its
// sums. The block adds up its threads' sums at the end.
#pragma once

#include "kernels/simt/gemv/block.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/prefetch.cuh"

namespace mygemm::gemv {

/// With kWhole, one aligned load. Otherwise element by element, and zeros after the `left` first.
template <bool kWhole, class Element>
MYGEMM_DEVICE Run<Element> load_run(const Element* first, std::int64_t step, int left) {
  if constexpr (kWhole) {
    return *reinterpret_cast<const Run<Element>*>(first);
  } else {
    Run<Element> run = {};
#pragma unroll
    for (int i = 0; i < kWidth<Element>; ++i) {
      if (i < left) run[i] = first[i * step];
    }
    return run;
  }
}

template <class Element, int kRows>
struct AxpyThread {
  using Sum = Accumulator<Element>;

  const Element* rows[kRows];
  const Element* columns;
  std::int64_t column_step;
  int columns_left;
  Sum sums[kRows][kWidth<Element>];

  /// Takes kCount rows of B, `stride` apart, loading all of them before it uses any.
  template <bool kWhole, int kCount>
  MYGEMM_DEVICE void accumulate(const Arguments<Element>& arguments, std::int64_t k, int stride) {
    Run<Element> b[kCount];
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      b[j] = load_run<kWhole>(columns + (k + j * stride) * arguments.b_strides.row, column_step,
                              columns_left);
    }
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Sum a = convert<Sum>(rows[i][(k + j * stride) * arguments.a_strides.col]);
#pragma unroll
        for (int e = 0; e < kWidth<Element>; ++e) {
          sums[i][e] = multiply_add(a, convert<Sum>(b[j][e]), sums[i][e]);
        }
      }
    }
  }

  /// Takes every `stride`-th row of B from `k` up to `end`, kCount at a time while they last.
  template <bool kWhole, int kCount>
  MYGEMM_DEVICE void walk(const Arguments<Element>& arguments, std::int64_t k, std::int64_t end,
                          int stride) {
#pragma unroll 1
    for (; k + (kCount - 1) * stride < end; k += kCount * stride) {
      accumulate<kWhole, kCount>(arguments, k, stride);
    }
    if constexpr (kCount > 1) walk<kWhole, kCount / 2>(arguments, k, end, stride);
  }
};

template <class Element, int kRows>
__global__ void __launch_bounds__(kThreads, 2)
    axpy_kernel(const __grid_constant__ Arguments<Element> arguments) {
  using Sum = Accumulator<Element>;
  constexpr int kLoadsInFlight = 4;
  // An element that is loaded alone takes a whole register.
  constexpr int kRunsInFlight = (kRows * kWidth<Element>) > 16 ? 2 : kLoadsInFlight;
  __shared__ Sum warp_sums[kWarps][kRows][kWarpSize * kWidth<Element>];

  const LinearEpilogue<Element>& epilogue = arguments.epilogue;
  const auto share = Share<Element>::of(arguments);
  // Without vectors, a thread's columns lie `lanes` apart, so that a warp's loads still coalesce.
  const int spread = arguments.b_in_vectors ? 1 : arguments.lanes;
  const int strip_col =
      threadIdx.x % arguments.lanes * (arguments.b_in_vectors ? kWidth<Element> : 1);
  const int stride = kThreads / arguments.lanes;

  // Rows past the edge repeat the last one; the epilogue drops their sums.
  AxpyThread<Element, kRows> thread = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    thread.rows[i] = share.a + smaller<std::int64_t>(i, epilogue.m - 1) * arguments.a_strides.row;
  }
  thread.columns = share.b + (share.col + strip_col) * arguments.b_strides.col;
  thread.column_step = spread * arguments.b_strides.col;
  thread.columns_left =
      ceil_div(larger(static_cast<int>(epilogue.n - share.col) - strip_col, 0), spread);
  const std::int64_t end = thread.columns_left > 0 ? share.slice.end : 0;
  const std::int64_t k = share.slice.begin + threadIdx.x / arguments.lanes;
#pragma unroll
  for (int j = 0; j < kLoadsInFlight; ++j) {
    if (k + j * stride >= end) break;
    ptx::prefetch_to_l2(thread.columns + (k + j * stride) * arguments.b_strides.row);
  }
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  if (arguments.b_in_vectors && thread.columns_left >= kWidth<Element>) {
    thread.template walk<true, kLoadsInFlight>(arguments, k, end, stride);
  } else {
    thread.template walk<false, kRunsInFlight>(arguments, k, end, stride);
  }

#pragma unroll
  for (int i = 0; i < kRows; ++i) {
#pragma unroll
    for (int e = 0; e < kWidth<Element>; ++e) {
      const Sum sum = sum_over_lanes(thread.sums[i][e], arguments.lanes);
      if (threadIdx.x % kWarpSize < static_cast<unsigned>(arguments.lanes)) {
        warp_sums[threadIdx.x / kWarpSize][i][strip_col + e * spread] = sum;
      }
    }
  }
  __syncthreads();
  for (int output = threadIdx.x; output < kRows * arguments.block_columns; output += kThreads) {
    const int row = output / arguments.block_columns;
    const int col = output % arguments.block_columns;
    Sum total = {};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) total = add(total, warp_sums[warp][row][col]);
    epilogue.store(share.output_entry, row, share.col + col, total);
  }
}

}  // namespace mygemm::gemv
