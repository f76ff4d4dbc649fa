#include "kernels/common/dispatch.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/launch.h"
#include "kernels/simt/gemv/axpy.cuh"
#include "kernels/simt/gemv/dot.cuh"

namespace mygemm::gemv {
namespace {

template <class Element, int kRows>
void launch_rows(const Launch& launch) {
  const Problem& problem = launch.problem;
  const Variant& variant = kVariants[launch.schedule.variant];
  const int columns = block_columns(variant, problem.dtype());
  const Arguments<Element> arguments{static_cast<const Element*>(launch.operands.a),
                                     static_cast<const Element*>(launch.operands.b),
                                     problem.a.strides,
                                     problem.b.strides,
                                     problem.k,
                                     launch.schedule.splits,
                                     variant.lanes,
                                     columns,
                                     static_cast<unsigned>(ceil_div(problem.n, columns)),
                                     in_vectors(layout::lines_of_a(problem), layout::Major::k),
                                     in_vectors(layout::lines_of_b(problem), variant.major),
                                     variant.ordered,
                                     LinearEpilogue<Element>::of(problem, launch.operands)};
  const Grid grid{problem.batch * arguments.splits * arguments.strips, kThreads};
  if (variant.major == layout::Major::k) {
    launch_kernel<dot_kernel<Element, kRows>>(grid, launch.queue, arguments);
  } else {
    launch_kernel<axpy_kernel<Element, kRows>>(grid, launch.queue, arguments);
  }
}

}  // namespace

void launch(const Launch& launch) {
  dispatch_dtype(launch.problem.dtype(), [&](auto tag) {
    using Element = typename decltype(tag)::Type;
    launch.problem.m == 1 ? launch_rows<Element, 1>(launch)
                          : launch_rows<Element, kMaxRows>(launch);
  });
}

}  // namespace mygemm::gemv
