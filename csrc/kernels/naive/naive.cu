// The first rung: the definition of the product, spread over threads.
//
// A thread owns one output and walks its row of A and its column of B. A warp owns 32 neighbouring
// outputs, so with row-major operands it reads one element of A and one run of B at each step. A
// block is only a bundle of warps: they share nothing.
//
// Every multiply-add costs two loads, so the load units set the pace and the arithmetic idles.
#include <cstdint>

#include "core/math.h"
#include "kernels/common/dispatch.cuh"
#include "kernels/common/epilogue.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/naive/launch.h"
#include "kernels/naive/spec.h"
#include "ptx/dependent_launch.cuh"

namespace mygemm::naive {
namespace {

constexpr int kThreads = kVariants[0].threads;

template <class Element>
struct Arguments {
  const Element* a;
  const Element* b;
  Strides a_strides;
  Strides b_strides;
  std::int64_t k;
  std::int64_t outputs;
  Epilogue<Element> epilogue;
};

template <class Element>
__global__ void __launch_bounds__(kThreads)
    naive_kernel(const __grid_constant__ Arguments<Element> arguments) {
  using Sum = Accumulator<Element>;
  const std::int64_t m = arguments.epilogue.m;
  const std::int64_t n = arguments.epilogue.n;
  ptx::wait_for_previous_kernel();

  for (std::int64_t output = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
       output < arguments.outputs; output += std::int64_t{gridDim.x} * kThreads) {
    const std::int64_t col = output % n;
    const std::int64_t row = output / n % m;
    const std::int64_t entry = output / n / m;
    Sum sum{};
    for (std::int64_t k = 0; k < arguments.k; ++k) {
      const Element a = arguments.a[arguments.a_strides.offset(entry, row, k)];
      const Element b = arguments.b[arguments.b_strides.offset(entry, k, col)];
      sum = multiply_add(convert<Sum>(a), convert<Sum>(b), sum);
    }
    arguments.epilogue.store(entry, row, col, sum);
  }
}

}  // namespace

void launch(const Launch& launch) {
  const Problem& problem = launch.problem;
  const std::int64_t outputs = problem.batch * problem.m * problem.n;
  const Grid grid{smaller(ceil_div(outputs, kThreads), kMaxExtent), kThreads};
  dispatch_dtype(problem.dtype(), [&](auto tag) {
    using Element = typename decltype(tag)::Type;
    const Arguments<Element> arguments{static_cast<const Element*>(launch.operands.a),
                                       static_cast<const Element*>(launch.operands.b),
                                       problem.a.strides,
                                       problem.b.strides,
                                       problem.k,
                                       outputs,
                                       Epilogue<Element>::of(problem, launch.operands)};
    launch_kernel<naive_kernel<Element>>(grid, launch.queue, arguments);
  });
}

}  // namespace mygemm::naive
