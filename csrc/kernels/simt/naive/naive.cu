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
#include "kernels/common/launch_kernel.cuh"
#include "kernels/epilogue/epilogue.cuh"
#include "kernels/launch.h"
#include "kernels/simt/naive/spec.h"
#include "ptx/dependent_launch.cuh"

namespace mygemm::naive {
namespace {

constexpr int kThreads = kVariants[0].threads;

/// B's elements differ from A's only in a mixed product.
template <class Element, class ElementB>
struct Arguments {
  const Element* a;
  const ElementB* b;
  Strides a_strides;
  Strides b_strides;
  std::int64_t k;
  std::int64_t outputs;
  Epilogue<Element> epilogue;
};

template <class Element, class ElementB>
__global__ void __launch_bounds__(kThreads)
    naive_kernel(const __grid_constant__ Arguments<Element, ElementB> arguments) {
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
      const ElementB b = arguments.b[arguments.b_strides.offset(entry, k, col)];
      sum = multiply_add(convert<Sum>(a), convert<Sum>(b), sum);
    }
    arguments.epilogue.store(entry, row, col, sum);
  }
}

template <class Element, class ElementB = Element>
void launch_elements(const Launch& launch) {
  const Problem& problem = launch.problem;
  const std::int64_t outputs = problem.batch * problem.m * problem.n;
  const Arguments<Element, ElementB> arguments{static_cast<const Element*>(launch.operands.a),
                                               static_cast<const ElementB*>(launch.operands.b),
                                               problem.a.strides,
                                               problem.b.strides,
                                               problem.k,
                                               outputs,
                                               Epilogue<Element>::of(problem, launch.operands)};
  const Grid grid{smaller(ceil_div(outputs, kThreads), kMaxExtent), kThreads};
  launch_kernel<naive_kernel<Element, ElementB>>(grid, launch.queue, arguments);
}

}  // namespace

void launch(const Launch& launch) {
  const DType dtype = launch.problem.dtype();
  if (launch.problem.b.dtype == dtype) {
    dispatch_dtype(dtype, [&](auto tag) { launch_elements<typename decltype(tag)::Type>(launch); });
  } else if (dtype == DType::bf16) {
    launch_elements<__nv_bfloat16, float>(launch);
  } else {
    launch_elements<float, __nv_bfloat16>(launch);
  }
}

}  // namespace mygemm::naive
