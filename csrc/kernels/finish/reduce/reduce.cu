// reduce: adds the slices of a split K in their order and runs the epilogue. The fixed order is why
// results repeat bit for bit, as atomics' would not.
//
// A thread owns one vector of sums. With many slices there are few outputs, and the time goes on
// round trips to L2: a thread then owns one sum, and has four times the slices in flight.
#include <cstdint>
#include <type_traits>

#include "kernels/common/dispatch.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/epilogue/epilogue.cuh"
#include "kernels/finish/reduce/spec.h"
#include "kernels/launch.h"
#include "kernels/scaled/epilogue.cuh"
#include "ptx/dependent_launch.cuh"

namespace mygemm::reduce {
namespace {

/// Split products have few outputs; small blocks spread them over many SMs.
constexpr int kThreads = 64;
/// What one thread loads before it adds.
constexpr int kVectorsInFlight = 16;

/// The partial sums fit in scratch memory, so their indices fit in 32 bits.
template <class Partial, class Finisher>
struct Arguments {
  const Partial* partials;
  unsigned pitch;
  unsigned slice_stride;
  unsigned position_stride;
  unsigned runs_per_row;
  unsigned runs_per_entry;
  unsigned runs;
  int splits;
  int positions;
  Finisher epilogue;
};

/// A Finisher that stores each sum in both halves of D.
template <class Element>
struct Mirrored {
  Epilogue<Element> own;
  Epilogue<Element> image;  ///< Takes the same rows and columns to their mirror images.
  std::int64_t n;
  std::int64_t below;
  bool conjugates;

  static Mirrored of(const Problem& problem, const Operands& operands, std::int64_t below) {
    const auto turn = [below](Matrix& matrix, auto*& address) {
      const std::int64_t offset = matrix.strides.offset(0, -below, below);
      address =
          const_cast<char*>(static_cast<const char*>(address)) + offset * size_of(matrix.dtype);
      matrix = matrix.transposed();
    };
    Problem turned = problem;
    Operands moved = operands;
    if (problem.has_c) turn(turned.c, moved.c);
    turn(turned.d, moved.d);
    return {Epilogue<Element>::of(problem, operands), Epilogue<Element>::of(turned, moved),
            problem.n, below, problem.structure == Structure::hermitian};
  }

  /// How many of a row's sums, from `col` on, are stored.
  MYGEMM_DEVICE std::int64_t left(std::int64_t row, std::int64_t col) const {
    return row < own.m ? smaller(n, row + below + 1) - col : 0;
  }

  template <class Sum, int kCount>
  MYGEMM_DEVICE void store(std::int64_t entry, std::int64_t row, std::int64_t col,
                           Vector<Sum, kCount> sums) const {
    const bool under_diagonal = col + kCount <= row + below;
    if (under_diagonal) own.store(entry, row, col, sums);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i >= left(row, col)) break;
      const bool on_diagonal = col + i == row + below;
      Sum reflected = sums[i];
      if constexpr (kIsComplex<Sum>) {
        if (conjugates) reflected.imag = on_diagonal ? 0 : -reflected.imag;
      }
      if (!under_diagonal && !on_diagonal) own.store(entry, row, col + i, sums[i]);
      image.store(entry, row, col + i, reflected);
    }
  }
};

template <class Finisher>
inline constexpr bool kMirrors = false;
template <class Element>
inline constexpr bool kMirrors<Mirrored<Element>> = true;

/// Neighbouring threads go down so many rows, so that a mirror image too is written in sectors.
template <class Finisher>
inline constexpr unsigned kRowGroup = kMirrors<Finisher> ? 8 : 1;

/// Adds each slice's run at `first`, of which `left` sums lie in D.
template <int kLoadsInFlight, class Total, int kWidth, class Partial, class Finisher>
MYGEMM_DEVICE void add_slices(Vector<Total, kWidth>& total, const Partial* first, int left,
                              const Arguments<Partial, Finisher>& arguments) {
  using Run = Vector<Partial, kWidth>;
#pragma unroll 1
  for (int done = 0; done < arguments.splits; done += kLoadsInFlight) {
    const auto slice = [&](int i) { return first + (done + i) * arguments.slice_stride; };
    const int count = arguments.splits - done;
    Run runs[kLoadsInFlight] = {};
    // Nothing has written the padding of a row. All threads avoid it in the same way, since a warp
    // that took both would wait for memory twice.
    if (kMirrors<Finisher> ? left >= kWidth : arguments.epilogue.n % kWidth == 0) {
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        if (i < count) runs[i] = *reinterpret_cast<const Run*>(slice(i));
      }
    } else {
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
#pragma unroll
        for (int j = 0; j < kWidth; ++j) {
          if (i < count && j < left) runs[i][j] = slice(i)[j];
        }
      }
    }
#pragma unroll
    for (const Run& run : runs) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) total[j] = add(total[j], convert<Total>(run[j]));
    }
  }
}

/// Asking for only one block on an SM lets the compiler spend a register on each load in flight.
template <class Partial, class Total, class Finisher, int kWidth, int kLoadsInFlight>
__global__ void __launch_bounds__(kThreads, kWidth == 1 ? 1 : 0)
    reduce_kernel(const __grid_constant__ Arguments<Partial, Finisher> arguments) {
  const unsigned index = blockIdx.x * kThreads + threadIdx.x;
  const unsigned entry = index / arguments.runs_per_entry;
  const unsigned within = index % arguments.runs_per_entry;
  constexpr unsigned kGroup = kRowGroup<Finisher>;
  const unsigned row = within / kGroup / arguments.runs_per_row * kGroup + within % kGroup;
  const unsigned col = within / kGroup % arguments.runs_per_row * kWidth;
  const Partial* const first =
      arguments.partials +
      (entry * arguments.splits * arguments.slice_stride + row * arguments.pitch + col);
  auto left = static_cast<int>(arguments.epilogue.n - col);
  if constexpr (kMirrors<Finisher>) left = static_cast<int>(arguments.epilogue.left(row, col));
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  if (index >= arguments.runs || (kMirrors<Finisher> && left <= 0)) return;

  // Only the products of an integer's bytes have more positions than one.
  Vector<Total, kWidth> total = {};
#pragma unroll 1
  for (int position = std::is_unsigned_v<Total> ? arguments.positions : 1; position-- > 0;) {
    if constexpr (std::is_unsigned_v<Total>) {
#pragma unroll
      for (Total& value : total.values) value <<= 8;
    }
    add_slices<kLoadsInFlight>(total, first + position * arguments.position_stride, left,
                               arguments);
  }
  arguments.epilogue.store(entry, row, col, total);
}

template <class Partial, class Total, class Finisher, int kWidth, int kLoadsInFlight>
void launch_runs(const Launch& launch, const void* partials, int positions,
                 const Finisher& finisher) {
  const Problem& problem = launch.problem;
  const int splits = launch.schedule.splits;
  const std::int64_t pitch = pitch_of(problem, sizeof(Partial));
  const std::int64_t runs_per_row = ceil_div(problem.n, kWidth);
  const std::int64_t rows = round_up(problem.m, kRowGroup<Finisher>);
  const Arguments<Partial, Finisher> arguments{
      static_cast<const Partial*>(partials),
      static_cast<unsigned>(pitch),
      static_cast<unsigned>(problem.m * pitch),
      static_cast<unsigned>(problem.batch * splits * problem.m * pitch),
      static_cast<unsigned>(runs_per_row),
      static_cast<unsigned>(rows * runs_per_row),
      static_cast<unsigned>(problem.batch * rows * runs_per_row),
      splits,
      positions,
      finisher};
  launch_kernel<reduce_kernel<Partial, Total, Finisher, kWidth, kLoadsInFlight>>(
      {ceil_div(arguments.runs, kThreads), kThreads}, launch.queue, arguments);
}

template <class Partial, class Total, class Finisher>
void run(const Launch& launch, const void* partials, int positions) {
  // Integer and scaled products come here even with one slice. Then the output is large, and it is
  // better to save registers for more threads.
  constexpr bool kOftenWhole =
      std::is_integral_v<Partial> || std::is_same_v<Finisher, scaled::Epilogue>;
  constexpr int kWidth = kVectorBytes / sizeof(Partial);
  const auto finisher = Finisher::of(launch.problem, launch.operands);
  if (launch.schedule.splits > kVectorsInFlight) {
    launch_runs<Partial, Total, Finisher, 1, kWidth * kVectorsInFlight>(launch, partials, positions,
                                                                        finisher);
  } else {
    launch_runs<Partial, Total, Finisher, kWidth, kOftenWhole ? 4 : kVectorsInFlight>(
        launch, partials, positions, finisher);
  }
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

void launch_mirrored(const Launch& launch, const void* partials, std::int64_t below) {
  dispatch_dtype(launch.problem.dtype(), [&](auto tag) {
    using Element = typename decltype(tag)::Type;
    using Sum = Accumulator<Element>;
    if constexpr (kIsComplex<Sum>) {
      launch_runs<Sum, Sum, Mirrored<Element>, kVectorBytes / sizeof(Sum), 4>(
          launch, partials, 1, Mirrored<Element>::of(launch.problem, launch.operands, below));
    }
  });
}

}  // namespace mygemm::reduce
