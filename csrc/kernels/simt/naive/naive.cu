// The first rung: the definition of the product, spread over threads.
//
// A thread owns one output and walks its row of A and its column of B. A warp owns 32 neighbouring
// outputs, so with row-major operands it reads one element of A and one run of B at each step. A
// block is only a bundle of warps: they share nothing.
//
// Every multiply-add costs two loads, so the load units set the pace and the arithmetic idles.
#include <cstdint>
#include <type_traits>

#include "core/math.h"
#include "kernels/common/block_scales.cuh"
#include "kernels/common/dispatch.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/epilogue/epilogue.cuh"
#include "kernels/launch.h"
#include "kernels/prepare/convert/widen.cuh"
#include "kernels/simt/naive/spec.h"
#include "ptx/dependent_launch.cuh"

namespace mygemm::naive {
namespace {

constexpr int kThreads = kVariants[0].threads;

/// Either 8-bit float; the operand's dtype says which.
struct Float8 {
  std::uint8_t bits;
};

template <class Element>
struct Operand {
  const Element* data;
  Matrix matrix;
  BlockScales scales;

  template <class Sum>
  MYGEMM_DEVICE Sum read(std::int64_t entry, std::int64_t row, std::int64_t col) const {
    const Element value = data[matrix.strides.offset(entry, row, col)];
    if constexpr (std::is_same_v<Element, Float8>) {
      return convert<Sum>(conversion::widen(value.bits, matrix.dtype));
    } else {
      return convert<Sum>(value);
    }
  }
};

/// B's elements differ from A's only in a mixed product.
template <class ElementA, class ElementB, class Functor>
struct Arguments {
  Operand<ElementA> a;
  Operand<ElementB> b;
  std::int64_t k;
  std::int64_t outputs;
  Epilogue<Functor> epilogue;
};

template <class Sum, class ElementA, class ElementB, class Functor>
__global__ void __launch_bounds__(kThreads)
    naive_kernel(const __grid_constant__ Arguments<ElementA, ElementB, Functor> arguments) {
  const std::int64_t m = arguments.epilogue.m;
  const std::int64_t n = arguments.epilogue.n;
  ptx::wait_for_previous_kernel();

  for (std::int64_t output = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
       output < arguments.outputs; output += std::int64_t{gridDim.x} * kThreads) {
    const std::int64_t col = output % n;
    const std::int64_t row = output / n % m;
    const std::int64_t entry = output / n / m;
    const auto sum_of = [&](std::int64_t begin, std::int64_t end) {
      Sum sum{};
      for (std::int64_t k = begin; k < end; ++k) {
        sum = multiply_add(arguments.a.template read<Sum>(entry, row, k),
                           arguments.b.template read<Sum>(entry, k, col), sum);
      }
      return sum;
    };
    const bool in_blocks = std::is_same_v<ElementA, Float8> && arguments.a.scales.values != nullptr;
    Sum sum = sum_of(0, in_blocks ? 0 : arguments.k);
    if constexpr (std::is_same_v<ElementA, Float8>) {
      for (std::int64_t k = 0; in_blocks && k < arguments.k; k += kScaleBlock) {
        const auto block = static_cast<int>(k / kScaleBlock);
        sum = ::fmaf(sum_of(k, smaller(k + kScaleBlock, arguments.k)),
                     *arguments.a.scales.at(0, static_cast<int>(row), block) *
                         *arguments.b.scales.at(0, static_cast<int>(col), block),
                     sum);
      }
    }
    arguments.epilogue.store(entry, row, col, Vector<Sum, 1>{{sum}});
  }
}

template <class ElementA, class ElementB = ElementA, class Functor = Linear<ElementA>,
          class Sum = typename Functor::Result>
void launch_elements(const Launch& launch) {
  const Problem& problem = launch.problem;
  const Operands& operands = launch.operands;
  const std::int64_t outputs = problem.batch * problem.m * problem.n;
  const Arguments<ElementA, ElementB, Functor> arguments{
      {static_cast<const ElementA*>(operands.a), problem.a,
       BlockScales::of(problem.scale_a, operands.scale_a, operands.scale_strides_a)},
      {static_cast<const ElementB*>(operands.b), problem.b,
       BlockScales::of(problem.scale_b, operands.scale_b, operands.scale_strides_b)},
      problem.k,
      outputs,
      Epilogue<Functor>::of(problem, operands)};
  const Grid grid{smaller(ceil_div(outputs, kThreads), kMaxExtent), kThreads};
  launch_kernel<naive_kernel<Sum, ElementA, ElementB, Functor>>(grid, launch.queue, arguments);
}

}  // namespace

void launch(const Launch& launch) {
  const DType dtype = launch.problem.dtype();
  if (is_8_bit_float(dtype)) {
    launch_elements<Float8, Float8, Scaled>(launch);
  } else if (launch.problem.scaled()) {
    launch_elements<std::int8_t, std::int8_t, Scaled, std::int64_t>(launch);
  } else if (!launch.problem.is_mixed()) {
    dispatch_dtype(dtype, [&](auto tag) { launch_elements<typename decltype(tag)::Type>(launch); });
  } else if (dtype == DType::bf16) {
    launch_elements<__nv_bfloat16, float>(launch);
  } else {
    launch_elements<float, __nv_bfloat16>(launch);
  }
}

}  // namespace mygemm::naive
