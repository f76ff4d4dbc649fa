// Multiplies rows by values that lie on the device, and rounds once. A thread owns a run of a row.
// PyTorch's kernels for tensors of several dtypes reach under half of memory's speed.
#include <cmath>
#include <cstdint>

#include "kernels/launch.h"
#include "kernels/passes/rows.cuh"
#include "ptx/dependent_launch.cuh"

namespace mygemm::passes {
namespace {

template <class Element, class Result>
__global__ void __launch_bounds__(kThreads) scale_kernel(const __grid_constant__ ScaleStep step) {
  constexpr int kLength = kRunLength<Element>;
  ptx::wait_for_previous_kernel();
  for_each_run<Element>(step.rows, step.width, [&](int row, int col) {
    const std::int64_t first = std::int64_t{row} * step.width + col;
    Run<Element> sum = {};
    const auto add = [&](const auto* values, const ScaleStep::Term& term) {
      if (values == nullptr) return;
      const float scale = term.scales[row * term.scale_stride];
      sum = each([&](float x, float y) { return ::fmaf(x, scale, y); },
                 read_run<float, kLength>(values + first, 1, step.width - col), sum);
    };
    add(static_cast<const float*>(step.wide.values), step.wide);
    add(static_cast<const Element*>(step.narrow.values), step.narrow);
    write_run(static_cast<Result*>(step.result) + first, 1, step.width - col, sum);
  });
}

}  // namespace

void launch(const ScaleStep& step, const Queue& queue) {
  dispatch_rows(step.dtype, [&](auto type) {
    using Element = decltype(type);
    const Grid grid = grid_of_runs<Element>(step.rows, step.width);
    step.result_is_wide ? launch_kernel<scale_kernel<Element, float>>(grid, queue, step)
                        : launch_kernel<scale_kernel<Element, Element>>(grid, queue, step);
  });
}

}  // namespace mygemm::passes
