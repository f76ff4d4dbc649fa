// The naive kernel for scaled products: a thread owns one output, as in kernels/simt/naive.
#include <cstdint>
#include <type_traits>

#include "core/math.h"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/launch.h"
#include "kernels/prepare/convert/widen.cuh"
#include "kernels/scaled/epilogue.cuh"
#include "kernels/simt/naive/spec.h"
#include "ptx/dependent_launch.cuh"

namespace mygemm::scaled {
namespace {

constexpr int kThreads = naive::kVariants[0].threads;

struct Operand {
  const std::uint8_t* data;
  Matrix matrix;

  template <class Sum>
  MYGEMM_DEVICE Sum read(std::int64_t row, std::int64_t col) const {
    const std::uint8_t bits = data[matrix.strides.offset(0, row, col)];
    if constexpr (std::is_integral_v<Sum>) {
      return static_cast<std::int8_t>(bits);
    } else {
      return convert<float>(widen(bits, matrix.dtype));
    }
  }
};

struct Arguments {
  Operand a;
  Operand b;
  std::int64_t k;
  Epilogue epilogue;
};

template <class Sum>
__global__ void __launch_bounds__(kThreads)
    scaled_naive_kernel(const __grid_constant__ Arguments arguments) {
  const Epilogue& epilogue = arguments.epilogue;
  ptx::wait_for_previous_kernel();
  for (std::int64_t output = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
       output < epilogue.m * epilogue.n; output += std::int64_t{gridDim.x} * kThreads) {
    const std::int64_t row = output / epilogue.n;
    const std::int64_t col = output % epilogue.n;
    Sum sum = 0;
    for (std::int64_t k = 0; k < arguments.k; ++k) {
      sum = multiply_add(arguments.a.read<Sum>(row, k), arguments.b.read<Sum>(k, col), sum);
    }
    epilogue.store(0, row, col, Vector<Sum, 1>{{sum}});
  }
}

}  // namespace

void launch_naive(const Launch& launch) {
  const Problem& problem = launch.problem;
  const Arguments arguments{{static_cast<const std::uint8_t*>(launch.operands.a), problem.a},
                            {static_cast<const std::uint8_t*>(launch.operands.b), problem.b},
                            problem.k,
                            Epilogue::of(problem, launch.operands)};
  const Grid grid{smaller(ceil_div(problem.m * problem.n, kThreads), kMaxExtent), kThreads};
  if (is_integer(problem.dtype())) {
    launch_kernel<scaled_naive_kernel<std::int64_t>>(grid, launch.queue, arguments);
  } else {
    launch_kernel<scaled_naive_kernel<float>>(grid, launch.queue, arguments);
  }
}

}  // namespace mygemm::scaled
