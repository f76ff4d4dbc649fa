// reduce: adds the slices of a split K in their order and runs the epilogue. A thread owns one
// vector of outputs. The fixed order is why results repeat bit for bit, as atomics' would not.
#include <cstdint>

#include "kernels/common/dispatch.cuh"
#include "kernels/common/epilogue.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/reduce/launch.h"
#include "kernels/reduce/spec.h"
#include "ptx/dependent_launch.cuh"

namespace mygemm::reduce {
namespace {

/// Split products have few outputs; small blocks spread them over many SMs.
constexpr int kThreads = 64;
constexpr int kLoadsInFlight = 16;

/// The partial sums fit in scratch memory, so their indices fit in 32 bits.
template <class Element>
struct Arguments {
  static constexpr int kWidth = kVectorBytes / sizeof(Accumulator<Element>);
  using Sums = Vector<Accumulator<Element>, kWidth>;

  const Sums* partials;
  unsigned vectors_per_row;
  unsigned vectors_per_entry;
  unsigned vectors;
  int splits;
  Epilogue<Element> epilogue;
};

template <class Element>
__global__ void __launch_bounds__(kThreads)
    reduce_kernel(const __grid_constant__ Arguments<Element> arguments) {
  using Sums = typename Arguments<Element>::Sums;
  constexpr int kWidth = Arguments<Element>::kWidth;
  const unsigned index = blockIdx.x * kThreads + threadIdx.x;
  const unsigned entry = index / arguments.vectors_per_entry;
  const unsigned within = index % arguments.vectors_per_entry;
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  if (index >= arguments.vectors) return;

  const Sums* first =
      arguments.partials + entry * arguments.splits * arguments.vectors_per_entry + within;
  Sums total = {};
  for (int done = 0; done < arguments.splits; done += kLoadsInFlight) {
    Sums slices[kLoadsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (done + i < arguments.splits) slices[i] = first[(done + i) * arguments.vectors_per_entry];
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) total[j] = add(total[j], slices[i][j]);
    }
  }
  arguments.epilogue.store(entry, within / arguments.vectors_per_row,
                           within % arguments.vectors_per_row * kWidth, total);
}

}  // namespace

void launch(const Launch& launch, const void* partials) {
  const Problem& problem = launch.problem;
  const Strides strides = partial_sums(problem).strides;
  dispatch_dtype(problem.dtype(), [&](auto tag) {
    using Element = typename decltype(tag)::Type;
    constexpr int kWidth = Arguments<Element>::kWidth;
    const Arguments<Element> arguments{
        static_cast<const typename Arguments<Element>::Sums*>(partials),
        static_cast<unsigned>(strides.row / kWidth),
        static_cast<unsigned>(strides.batch / kWidth),
        static_cast<unsigned>(problem.batch * strides.batch / kWidth),
        launch.schedule.splits,
        Epilogue<Element>::of(problem, launch.operands)};
    const Grid grid{ceil_div(arguments.vectors, kThreads), kThreads};
    launch_kernel<reduce_kernel<Element>>(grid, launch.queue, arguments);
  });
}

}  // namespace mygemm::reduce
