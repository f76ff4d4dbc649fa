// reduce: adds the slices of a split K in their order and runs the epilogue. The fixed order is why
// results repeat bit for bit, as atomics' would not. With one slice, it lends a kernel an epilogue
// that the kernel lacks.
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
  unsigned pass_stride;
  unsigned runs_per_row;
  unsigned runs_per_entry;
  unsigned runs;
  int splits;
  int passes;
  Finisher epilogue;
};

/// A Finisher that stores each sum in both halves of D.
template <class Element>
struct Mirrored {
  static constexpr int kProducts = 1;

  LinearEpilogue<Element> own;
  LinearEpilogue<Element> image;  ///< Takes the same rows and columns to their mirror images.
  std::int64_t n;
  std::int64_t below;
  Structure structure;

  static Mirrored of(const Problem& problem, const Operands& operands, std::int64_t below) {
    const auto turn = [below](Matrix& matrix, auto*& address) {
      address = moved(address, matrix.strides.offset(0, -below, below) * size_of(matrix.dtype));
      matrix = matrix.transposed();
    };
    Problem turned = problem;
    Operands images = operands;
    if (problem.has_c) turn(turned.c, images.c);
    turn(turned.d, images.d);
    return {LinearEpilogue<Element>::of(problem, operands),
            LinearEpilogue<Element>::of(turned, images), problem.n, below, problem.structure};
  }

  /// How many of a row's sums, from `col` on, are stored.
  MYGEMM_DEVICE std::int64_t left(std::int64_t row, std::int64_t col) const {
    return row < own.m ? smaller(n, row + below + 1) - col : 0;
  }

  template <class Sum, int kCount>
  MYGEMM_DEVICE void store(std::int64_t entry, std::int64_t row, std::int64_t col,
                           const Vector<Sum, kCount> (&products)[kProducts]) const {
    const Vector<Sum, kCount>& sums = products[0];
    using One = Vector<Sum, 1>;
    const bool under_diagonal = col + kCount <= row + below;
    Vector<Sum, kCount> c{};
    if (under_diagonal) {
      c = own.template load_c<kCount>(entry, row, col);
      own.store(entry, row, col, sums, c);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i >= left(row, col)) break;
      // Past the diagonal, C may be the D that other threads write.
      if (!under_diagonal) c[i] = own.template load_c<1>(entry, row, col + i)[0];
      const bool on_diagonal = col + i == row + below;
      Sum reflected = sums[i];
      if constexpr (kIsComplex<Sum>) {
        if (structure == Structure::hermitian) reflected.imag = on_diagonal ? 0 : -reflected.imag;
      }
      if (!under_diagonal && !on_diagonal)
        own.store(entry, row, col + i, One{{sums[i]}}, One{{c[i]}});
      image.store(entry, row, col + i, One{{reflected}},
                  structure == Structure::symmetric
                      ? One{{c[i]}}
                      : image.template load_c<1>(entry, row, col + i));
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

  // A pass is one of the epilogue's products, or one position of an integer's bytes.
  Vector<Total, kWidth> totals[Finisher::kProducts] = {};
  if constexpr (std::is_unsigned_v<Total>) {
#pragma unroll 1
    for (int pass = arguments.passes; pass-- > 0;) {
#pragma unroll
      for (Total& value : totals[0].values) value <<= 8;
      add_slices<kLoadsInFlight>(totals[0], first + pass * arguments.pass_stride, left, arguments);
    }
  } else {
#pragma unroll
    for (int pass = 0; pass < Finisher::kProducts; ++pass) {
      add_slices<kLoadsInFlight>(totals[pass], first + pass * arguments.pass_stride, left,
                                 arguments);
    }
  }
  arguments.epilogue.store(entry, row, col, totals);
}

template <class Partial, class Total, class Finisher, int kWidth, int kLoadsInFlight>
void launch_runs(const Launch& launch, const void* partials, int passes, const Finisher& finisher) {
  const Problem& problem = launch.problem;
  const int splits = launch.schedule.scratch_slices();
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
      passes,
      finisher};
  launch_kernel<reduce_kernel<Partial, Total, Finisher, kWidth, kLoadsInFlight>>(
      {ceil_div(arguments.runs, kThreads), kThreads}, launch.queue, arguments);
}

template <class Partial, class Total, class Finisher>
void run(const Launch& launch, const void* partials, int passes) {
  // Integer, scaled and gated products come here even with one slice. Then the output is large, and
  // it is better to save registers for more threads.
  constexpr bool kOftenWhole =
      std::is_integral_v<Partial> || Finisher::kReadsScales || Finisher::kProducts > 1;
  constexpr int kWidth = kVectorBytes / sizeof(Partial);
  const auto finisher = Finisher::of(launch.problem, launch.operands);
  if (launch.schedule.scratch_slices() > kVectorsInFlight) {
    launch_runs<Partial, Total, Finisher, 1, kWidth * kVectorsInFlight>(launch, partials, passes,
                                                                        finisher);
  } else {
    launch_runs<Partial, Total, Finisher, kWidth, kOftenWhole ? 4 : kVectorsInFlight>(
        launch, partials, passes, finisher);
  }
}

}  // namespace

void launch(const Launch& launch, const void* partials, int passes) {
  const DType dtype = launch.problem.dtype();
  if (launch.problem.scaled()) {
    is_integer(dtype) ? run<std::int32_t, std::int64_t, Epilogue<Scaled>>(launch, partials, 1)
                      : run<float, float, Epilogue<Scaled>>(launch, partials, 1);
  } else if (launch.problem.gated()) {
    dtype == DType::f16
        ? run<float, float, Epilogue<Gated<__half>>>(launch, partials, passes)
        : run<float, float, Epilogue<Gated<__nv_bfloat16>>>(launch, partials, passes);
  } else if (dtype == DType::i64 && passes > 1) {
    run<std::uint32_t, std::uint64_t, LinearEpilogue<std::int64_t>>(launch, partials, passes);
  } else {
    dispatch_dtype(dtype, [&](auto tag) {
      using Element = typename decltype(tag)::Type;
      using Sum = Accumulator<Element>;
      run<Sum, Sum, LinearEpilogue<Element>>(launch, partials, passes);
    });
  }
}

void launch_mirrored(const Launch& launch, const void* partials, std::int64_t below) {
  dispatch_dtype(launch.problem.dtype(), [&](auto tag) {
    using Element = typename decltype(tag)::Type;
    using Sum = Accumulator<Element>;
    if constexpr (!std::is_integral_v<Sum>) {
      launch_runs<Sum, Sum, Mirrored<Element>, kVectorBytes / sizeof(Sum), 4>(
          launch, partials, 1, Mirrored<Element>::of(launch.problem, launch.operands, below));
    }
  });
}

}  // namespace mygemm::reduce
