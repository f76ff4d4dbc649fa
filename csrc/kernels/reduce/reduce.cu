// reduce: adds the slices of a split K in their order and runs the epilogue. A thread owns one
// vector of sums. The fixed order is why results repeat bit for bit, as atomics' would not.
#include <cstdint>
#include <type_traits>

#include "kernels/common/dispatch.cuh"
#include "kernels/common/epilogue.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/reduce/launch.h"
#include "kernels/reduce/spec.h"
#include "kernels/scaled/epilogue.cuh"
#include "ptx/dependent_launch.cuh"

namespace mygemm::reduce {
namespace {

/// Split products have few outputs; small blocks spread them over many SMs.
constexpr int kThreads = 64;

/// The partial sums fit in scratch memory, so their indices fit in 32 bits.
template <class Partial, class Finisher>
struct Arguments {
  static constexpr int kWidth = kVectorBytes / sizeof(Partial);
  using Partials = Vector<Partial, kWidth>;

  const Partials* partials;
  unsigned vectors_per_row;
  unsigned vectors_per_entry;
  unsigned vectors;
  int splits;
  int positions;
  Finisher epilogue;
};

template <int kLoadsInFlight, class Total, class Partial, int kWidth>
MYGEMM_DEVICE void add_slices(Vector<Total, kWidth>& total, const Vector<Partial, kWidth>* first,
                              unsigned stride, int splits, int left) {
  if (left < kWidth) {  // Nothing has written the padding of a row.
#pragma unroll 4
    for (int i = 0; i < splits; ++i) {
#pragma unroll
      for (int j = 0; j < kWidth - 1; ++j) {
        if (j < left) total[j] = add(total[j], convert<Total>(first[i * stride][j]));
      }
    }
    return;
  }
#pragma unroll 1
  for (int done = 0; done < splits; done += kLoadsInFlight) {
    Vector<Partial, kWidth> slices[kLoadsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (done + i < splits) slices[i] = first[(done + i) * stride];
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) total[j] = add(total[j], convert<Total>(slices[i][j]));
    }
  }
}

template <class Partial, class Total, class Finisher, int kLoadsInFlight>
__global__ void __launch_bounds__(kThreads)
    reduce_kernel(const __grid_constant__ Arguments<Partial, Finisher> arguments) {
  constexpr int kWidth = Arguments<Partial, Finisher>::kWidth;
  const unsigned index = blockIdx.x * kThreads + threadIdx.x;
  const unsigned stride = arguments.vectors_per_entry;
  const unsigned entry = index / stride;
  const unsigned within = index % stride;
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  if (index >= arguments.vectors) return;

  const auto* first = arguments.partials + entry * arguments.splits * stride + within;
  const unsigned col = within % arguments.vectors_per_row * kWidth;
  const auto left = static_cast<int>(arguments.epilogue.n - col);
  Vector<Total, kWidth> total = {};
  if constexpr (std::is_unsigned_v<Total>) {
#pragma unroll 1
    for (int position = arguments.positions - 1; position > 0; --position) {
      add_slices<kLoadsInFlight>(total, first + position * arguments.splits * arguments.vectors,
                                 stride, arguments.splits, left);
#pragma unroll
      for (Total& value : total.values) value <<= 8;
    }
  }
  add_slices<kLoadsInFlight>(total, first, stride, arguments.splits, left);
  arguments.epilogue.store(entry, within / arguments.vectors_per_row, col, total);
}

template <class Partial, class Total, class Finisher>
void run(const Launch& launch, const void* partials, int positions) {
  using Chosen = Arguments<Partial, Finisher>;
  // Integer and scaled products come here even with one slice. Then the output is large, and it is
  // better to save registers for more threads.
  constexpr bool kOftenWhole =
      std::is_integral_v<Partial> || std::is_same_v<Finisher, scaled::Epilogue>;
  constexpr int kLoadsInFlight = kOftenWhole ? 4 : 16;
  const Problem& problem = launch.problem;
  const std::int64_t vectors_per_row = ceil_div(problem.n, Chosen::kWidth);
  const Chosen arguments{static_cast<const typename Chosen::Partials*>(partials),
                         static_cast<unsigned>(vectors_per_row),
                         static_cast<unsigned>(problem.m * vectors_per_row),
                         static_cast<unsigned>(problem.batch * problem.m * vectors_per_row),
                         launch.schedule.splits,
                         positions,
                         Finisher::of(problem, launch.operands)};
  const Grid grid{ceil_div(arguments.vectors, kThreads), kThreads};
  launch_kernel<reduce_kernel<Partial, Total, Finisher, kLoadsInFlight>>(grid, launch.queue,
                                                                         arguments);
}

}  // namespace

void launch(const Launch& launch, const void* partials, int positions) {
  const DType dtype = launch.problem.dtype();
  if (launch.problem.scaled()) {
    is_integer(dtype) ? run<std::int32_t, std::int64_t, scaled::Epilogue>(launch, partials, 1)
                      : run<float, float, scaled::Epilogue>(launch, partials, 1);
  } else if (dtype == DType::i64 && positions > 1) {
    run<std::uint32_t, std::uint64_t, Epilogue<std::int64_t>>(launch, partials, positions);
  } else {
    dispatch_dtype(dtype, [&](auto tag) {
      using Element = typename decltype(tag)::Type;
      using Sum = Accumulator<Element>;
      run<Sum, Sum, Epilogue<Element>>(launch, partials, positions);
    });
  }
}

}  // namespace mygemm::reduce
