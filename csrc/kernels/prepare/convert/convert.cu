// convert: copies an operand into another dtype; spec.h says which. A thread owns a few elements of
// the source, and a warp 32 neighbours in a line.
#include <cstdint>
#include <type_traits>

#include "kernels/common/launch_kernel.cuh"
#include "kernels/common/numeric.cuh"
#include "kernels/launch.h"
#include "kernels/prepare/convert/spec.h"
#include "kernels/prepare/convert/widen.cuh"
#include "ptx/dependent_launch.cuh"

namespace mygemm::conversion {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 4;

/// The copy fits in scratch memory, so its indices fit in 32 bits.
struct Arguments {
  const void* source;
  void* destination;
  Strides from;  ///< By entry, line of memory, and position in that line.
  Strides to;    ///< By entry, M or N, and K.
  /// Of a line with its padding, which repeats the last element. No kernel uses that, but initcheck
  /// counts a chunk as read whole even where a copy stops short of its end.
  unsigned length;
  unsigned last_position;
  unsigned count;
  unsigned elements;
  bool k_major;
  DType dtype;  ///< Of the source.
};

template <Kind kKind>
using Source = std::conditional_t<
    kKind == Kind::to_float16, std::uint8_t,
    std::conditional_t<kKind == Kind::to_float32, __nv_bfloat16, Complex<double>>>;

struct Place {
  unsigned entry;
  unsigned line;
  unsigned position;
};

MYGEMM_DEVICE Place place_of(const Arguments& arguments, unsigned index) {
  const unsigned line = index / arguments.length;
  return {line / arguments.count, line % arguments.count, index % arguments.length};
}

template <Kind kKind>
MYGEMM_DEVICE void write(const Arguments& arguments, const Place& place, Source<kKind> value) {
  const Strides& to = arguments.to;
  const unsigned mn = arguments.k_major ? place.line : place.position;
  const unsigned k = arguments.k_major ? place.position : place.line;
  if constexpr (kKind == Kind::to_float16) {
    static_cast<__half*>(arguments.destination)[to.offset(place.entry, mn, k)] =
        widen(value, arguments.dtype);
  } else if constexpr (kKind == Kind::to_float32) {
    static_cast<float*>(arguments.destination)[to.offset(place.entry, mn, k)] =
        static_cast<float>(value);
  } else if constexpr (kKind == Kind::parts) {
    double* first = static_cast<double*>(arguments.destination) + to.offset(place.entry, mn, 2 * k);
    first[0] = value.real;
    first[to.col] = value.imag;
  } else {
    using Pair = Vector<double, 2>;
    double* first =
        static_cast<double*>(arguments.destination) + to.offset(place.entry, 2 * mn, 2 * k);
    const double imag = arguments.k_major ? -value.imag : value.imag;
    *reinterpret_cast<Pair*>(first) = {{value.real, imag}};
    *reinterpret_cast<Pair*>(first + (arguments.k_major ? to.row : to.col)) = {{-imag, value.real}};
  }
}

template <Kind kKind>
__global__ void __launch_bounds__(kThreads)
    convert_kernel(const __grid_constant__ Arguments arguments) {
  const unsigned first = blockIdx.x * kLoadsInFlight * kThreads + threadIdx.x;
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  Place places[kLoadsInFlight];
  Source<kKind> values[kLoadsInFlight];
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    // Threads past the end repeat the last element's load, which spares them a branch.
    places[i] = place_of(arguments, smaller(first + i * kThreads, arguments.elements - 1));
    values[i] = static_cast<const Source<kKind>*>(arguments.source)[arguments.from.offset(
        places[i].entry, places[i].line, smaller(places[i].position, arguments.last_position))];
  }
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    if (first + i * kThreads < arguments.elements) write<kKind>(arguments, places[i], values[i]);
  }
}

/// Returns where the operand is to be read.
void run(const Conversion& conversion, const void* source, DType dtype, void* scratch,
         const Queue& queue) {
  const layout::Lines& lines = conversion.source;
  if (conversion.kind == Kind::unchanged || conversion.bytes == 0) return;
  const bool k_major = lines.major == layout::Major::k;
  const bool doubles =
      conversion.kind == Kind::block || (conversion.kind == Kind::parts && k_major);
  const Strides& to = conversion.result.strides;
  const std::int64_t length = (k_major ? to.row : to.col) / (doubles ? 2 : 1);
  const Arguments arguments{source,
                            scratch,
                            {lines.entry_stride, lines.pitch, lines.step},
                            to,
                            static_cast<unsigned>(length),
                            static_cast<unsigned>(lines.length - 1),
                            static_cast<unsigned>(lines.count),
                            static_cast<unsigned>(lines.entries * lines.count * length),
                            k_major,
                            dtype};
  const Grid grid{ceil_div(arguments.elements, kThreads * kLoadsInFlight), kThreads};
  if (conversion.kind == Kind::to_float16) {
    launch_kernel<convert_kernel<Kind::to_float16>>(grid, queue, arguments);
  } else if (conversion.kind == Kind::to_float32) {
    launch_kernel<convert_kernel<Kind::to_float32>>(grid, queue, arguments);
  } else if (conversion.kind == Kind::parts) {
    launch_kernel<convert_kernel<Kind::parts>>(grid, queue, arguments);
  } else {
    launch_kernel<convert_kernel<Kind::block>>(grid, queue, arguments);
  }
}

}  // namespace

void launch(const Launch& launch, void* scratch_a, void* scratch_b) {
  const Problem& problem = launch.problem;
  run(conversion_of_a(problem), launch.operands.a, problem.a.dtype, scratch_a, launch.queue);
  run(conversion_of_b(problem), launch.operands.b, problem.b.dtype, scratch_b, launch.queue);
}

}  // namespace mygemm::conversion
