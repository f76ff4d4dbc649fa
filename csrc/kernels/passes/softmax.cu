// Joins the sums that an exponential product has left for each patch into each row's softmax.
//
// A block owns eight rows, whose values share a sector, and a thread every 32nd patch of one row.
// Nearly always all of a row's patches have the same origin, and its terms are not touched.
#include <cmath>
#include <cstdint>

#include "kernels/common/launch_kernel.cuh"
#include "kernels/launch.h"
#include "kernels/passes/rows.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/shared_memory.cuh"

namespace mygemm::passes {
namespace {

constexpr int kRows = 8;
constexpr int kSlices = 32;

using Term = __nv_bfloat16;

/// exp(origin) * sum.
struct Total {
  float origin;
  float sum;

  MYGEMM_DEVICE Total operator+(const Total& other) const {
    const float common = ::fmaxf(origin, other.origin);
    return {common,
            ::fmaf(sum, ::expf(origin - common), other.sum * ::expf(other.origin - common))};
  }
};

struct Shared {
  Total totals[kSlices][kRows];
};

MYGEMM_DEVICE void rescale(Term* patch, int cols, float factor) {
  constexpr int kLength = kRunLength<Term>;
  for (int col = 0; col < smaller(cols, kPatchCols); col += kLength) {
    const auto terms = read_run<float, kLength>(patch + col, 1, cols - col);
    write_run(patch + col, 1, cols - col, each([&](float term) { return term * factor; }, terms));
  }
}

__global__ void __launch_bounds__(kRows* kSlices)
    softmax_kernel(const __grid_constant__ SoftmaxStep step) {
  Shared& shared = ptx::shared_storage<Shared>();
  const auto own = static_cast<int>(threadIdx.x % kRows);
  const auto slice = static_cast<int>(threadIdx.x / kRows);
  const int row = static_cast<int>(blockIdx.x) * kRows + own;
  const int patches = row < step.rows ? ceil_div(step.cols, kPatchCols) : 0;
  const auto value = [&](int index, int patch) {
    return step.patch_values[(std::int64_t{index} * patches + patch) * step.rows + row];
  };
  ptx::wait_for_previous_kernel();

  Total total{kLowestOrigin, 0};
#pragma unroll 8
  for (int patch = slice; patch < patches; patch += kSlices)
    total = total + Total{value(0, patch), value(1, patch)};
  shared.totals[slice][own] = total;
  __syncthreads();
  if (row >= step.rows) return;
  total = shared.totals[0][own];
  for (int i = 1; i < kSlices; ++i) total = total + shared.totals[i][own];

  const float target = step.target_logits[row];
  if (slice == 0) {
    const float all = total.sum + ::expf(target - total.origin);
    step.scales[row] = 1 / all;
    step.others[row] = total.sum / all;
    step.losses[row] =
        target == total.origin ? ::log1pf(total.sum) : total.origin - target + ::logf(all);
  }
  if (step.terms == nullptr || !(total.origin > target)) return;
  for (int patch = slice; patch < patches; patch += kSlices) {
    const float origin = value(0, patch);
    if (origin == total.origin) continue;
    rescale(static_cast<Term*>(step.terms) + (row * step.pitch + patch * kPatchCols),
            step.cols - patch * kPatchCols, ::expf(origin - total.origin));
  }
}

}  // namespace

void launch(const SoftmaxStep& step, const Queue& queue) {
  launch_kernel<softmax_kernel>({ceil_div(step.rows, kRows), kRows * kSlices, sizeof(Shared)},
                                queue, step);
}

}  // namespace mygemm::passes
