// Adds up each token's rows in a fixed order, which a scatter with atomics would not.
//
// A thread owns a run of one token's result, and has the loads of several of its rows in flight.
#include <cmath>
#include <cstdint>

#include "kernels/common/launch_kernel.cuh"
#include "kernels/launch.h"
#include "kernels/passes/rows.cuh"
#include "ptx/dependent_launch.cuh"

namespace mygemm::passes {
namespace {

constexpr int kRowsInFlight = 4;

/// kIsAligned leaves the loads no branch, which would keep them from being in flight together.
template <class Element, bool kIsAligned>
MYGEMM_DEVICE void combine_run(const CombineStep& step, int token, int col) {
  constexpr int kLength = kRunLength<Element>;
  const int left = step.width - col;
  Run<Element> sums = {};
  for (int k = 0; k < step.top_k; k += kRowsInFlight) {
    int places[kRowsInFlight];
    Vector<Element, kLength> runs[kRowsInFlight];
    const int first_slot = token * step.top_k + k;
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      places[i] = k + i < step.top_k ? step.places[first_slot + i] : -1;
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const Element* first = static_cast<const Element*>(step.rows) +
                             std::int64_t{larger(places[i], 0)} * step.width + col;
      runs[i] = kIsAligned ? *reinterpret_cast<const Vector<Element, kLength>*>(first)
                           : read_run<Element, kLength>(first, 1, left);
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      if (places[i] < 0) continue;
      const float weight = weight_of(step.weights, first_slot + i);
      sums = each([&](Element x, float sum) { return ::fmaf(convert<float>(x), weight, sum); },
                  runs[i], sums);
    }
  }
  write_run(static_cast<Element*>(step.result) + std::int64_t{token} * step.width + col, 1, left,
            sums);
}

template <class Element, bool kIsAligned>
__global__ void __launch_bounds__(kThreads)
    combine_kernel(const __grid_constant__ CombineStep step) {
  ptx::wait_for_previous_kernel();
  for_each_run<Element>(step.tokens, step.width, [&](int token, int col) {
    combine_run<Element, kIsAligned>(step, token, col);
  });
}

}  // namespace

void launch(const CombineStep& step, const Queue& queue) {
  dispatch_rows(step.dtype, [&](auto type) {
    using Element = decltype(type);
    const Grid grid = grid_of_runs<Element>(step.tokens, step.width);
    is_aligned(step.rows) && step.width % kRunLength<Element> == 0
        ? launch_kernel<combine_kernel<Element, true>>(grid, queue, step)
        : launch_kernel<combine_kernel<Element, false>>(grid, queue, step);
  });
}

}  // namespace mygemm::passes
