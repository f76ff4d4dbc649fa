// tiny: many whole products in each block.
//
// A block owns a run of batch entries. Its threads copy their operands to shared memory in the
// order of global memory, so loads coalesce however small a matrix is. Then a thread owns a patch
// of one entry's output, with neighbouring threads on neighbouring patches, so stores coalesce too.
// Sums run over K in order, as in naive and tiled, and have the same bits.
#include <cstdint>

#include "kernels/common/dispatch.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/epilogue/epilogue.cuh"
#include "kernels/launch.h"
#include "kernels/simt/tiny/spec.h"
#include "layout/divisor.h"
#include "ptx/capability.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/shared_memory.cuh"

namespace mygemm::tiny {
namespace {

using layout::Divisor;

constexpr int kLoadsInFlight = 4;

/// Elements in one wide load.
template <class Element>
constexpr int kWidth = smaller<int>(4, kVectorBytes / sizeof(Element));

template <class Element>
struct Operand {
  const Element* data;
  Strides strides;  ///< By entry, line and position in the line.
  bool wide_loads;
  bool flat;  ///< One aligned run of memory, which shared memory holds without padding.
  Divisor loads_per_line;
  Divisor lines_per_entry;
  // In shared memory.
  int pitch;
  int entry_elements;
  int mn_stride;
  int k_stride;

  static Operand of(const void* data, const layout::Lines& lines) {
    constexpr int kWide = kWidth<Element>;
    const bool wide = lines.has_vectors(kWide) && lines.length % kWide == 0;
    const int pitch = shared_pitch(lines);
    const bool k_major = lines.major == layout::Major::k;
    return {static_cast<const Element*>(data),
            {lines.entry_stride, lines.pitch, lines.step},
            wide,
            lines.aligned && lines.step == 1 && lines.length == pitch && lines.pitch == pitch &&
                lines.entry_stride == lines.count * pitch,
            Divisor::of(lines.length / (wide ? kWide : 1)),
            Divisor::of(lines.count),
            pitch,
            shared_elements(lines),
            k_major ? pitch : 1,
            k_major ? 1 : pitch};
  }
};

template <class Element>
struct Arguments {
  Operand<Element> a;
  Operand<Element> b;
  std::int64_t batch;
  int k;
  int entries_per_block;
  Divisor patches_across;
  Divisor patches_down;
  LinearEpilogue<Element> epilogue;
};

template <int kCount, class Element>
MYGEMM_DEVICE void copy_to_shared(const Operand<Element>& operand, std::int64_t first_entry,
                                  int entries, Accumulator<Element>* shared) {
  const Element* source = operand.data + first_entry * operand.strides.batch;
  const int loads =
      entries * static_cast<int>(operand.lines_per_entry.divisor * operand.loads_per_line.divisor);
  for (int first = threadIdx.x; first < loads; first += kLoadsInFlight * kThreads) {
    Vector<Element, kCount> values[kLoadsInFlight];
    int places[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const auto [line, load] =
          operand.loads_per_line.divide(smaller(first + i * kThreads, loads - 1));
      const auto [entry, line_of_entry] = operand.lines_per_entry.divide(line);
      values[i] = *reinterpret_cast<const Vector<Element, kCount>*>(
          source + operand.strides.offset(entry, line_of_entry, load * kCount));
      places[i] = line * operand.pitch + load * kCount;
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * kThreads >= loads) break;
#pragma unroll
      for (int j = 0; j < kCount; ++j) {
        shared[places[i] + j] = convert<Accumulator<Element>>(values[i][j]);
      }
    }
  }
}

/// Lines of odd length allow no wide load one by one, but a run of entries does.
template <class Element>
MYGEMM_DEVICE void copy_flat(const Element* source, int elements, Accumulator<Element>* shared) {
  using Loaded = Vector<Element, kWidth<Element>>;
  using Stored = Vector<Accumulator<Element>, kWidth<Element>>;
#pragma unroll kLoadsInFlight
  for (int i = threadIdx.x; i < elements / kWidth<Element>; i += kThreads) {
    const Loaded values = reinterpret_cast<const Loaded*>(source)[i];
    reinterpret_cast<Stored*>(shared)[i] = convert_each<Accumulator<Element>>(values);
  }
}

template <class Element>
MYGEMM_DEVICE void copy_to_shared(const Operand<Element>& operand, std::int64_t first_entry,
                                  int entries, Accumulator<Element>* shared) {
  if (operand.flat && (first_entry | entries) % kWidth<Element> == 0) {
    copy_flat(operand.data + first_entry * operand.strides.batch, entries * operand.entry_elements,
              shared);
  } else if (operand.wide_loads) {
    copy_to_shared<kWidth<Element>>(operand, first_entry, entries, shared);
  } else {
    copy_to_shared<1>(operand, first_entry, entries, shared);
  }
}

/// `a` and `b` are one entry's operands in shared memory.
template <int kRows, int kCols, class Element, class Sum>
MYGEMM_DEVICE void compute_patch(const Arguments<Element>& arguments, const Sum* a, const Sum* b,
                                 std::int64_t entry, int row, int col) {
  // A patch that hangs over the edge repeats the last row or column; the epilogue drops those.
  const Sum* a_rows[kRows];
  const Sum* b_cols[kCols];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    a_rows[i] = a + smaller<int>(row + i, arguments.epilogue.m - 1) * arguments.a.mn_stride;
  }
#pragma unroll
  for (int j = 0; j < kCols; ++j) {
    b_cols[j] = b + smaller<int>(col + j, arguments.epilogue.n - 1) * arguments.b.mn_stride;
  }

  Vector<Sum, kCols> sums[kRows] = {};
#pragma unroll 2
  for (int k = 0; k < arguments.k; ++k) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kCols; ++j) {
        sums[i][j] = multiply_add(a_rows[i][k * arguments.a.k_stride],
                                  b_cols[j][k * arguments.b.k_stride], sums[i][j]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) arguments.epilogue.store(entry, row + i, col, sums[i]);
}

/// Left to choose (0), the compiler would spill a large patch to fit one more block on an SM, and
/// leave room for one too few with a small one. Turing has threads for only four.
template <class Element, int kOutputs>
constexpr int least_blocks_per_sm() {
  if (kOutputs * sizeof(Accumulator<Element>) > 64) return 1;
  return kOutputs == 4 && sizeof(Element) == 4 && ptx::kCodeCapability >= 80 ? 6 : 0;
}

template <class Element, int kRows, int kCols>
__global__ void __launch_bounds__(kThreads, least_blocks_per_sm<Element, kRows * kCols>())
    tiny_kernel(const __grid_constant__ Arguments<Element> arguments) {
  using Sum = Accumulator<Element>;
  const std::int64_t first_entry = std::int64_t{blockIdx.x} * arguments.entries_per_block;
  const auto entries = static_cast<int>(
      smaller<std::int64_t>(arguments.entries_per_block, arguments.batch - first_entry));
  Sum* a = ptx::shared_storage<Sum[kSharedBytes / sizeof(Sum)]>();
  Sum* b = a + entries * arguments.a.entry_elements;

  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  copy_to_shared(arguments.a, first_entry, entries, a);
  copy_to_shared(arguments.b, first_entry, entries, b);
  __syncthreads();

  const int patches =
      entries * static_cast<int>(arguments.patches_down.divisor * arguments.patches_across.divisor);
  for (int patch = threadIdx.x; patch < patches; patch += kThreads) {
    const auto [patch_row, across] = arguments.patches_across.divide(patch);
    const auto [entry, down] = arguments.patches_down.divide(patch_row);
    compute_patch<kRows, kCols>(arguments, a + entry * arguments.a.entry_elements,
                                b + entry * arguments.b.entry_elements, first_entry + entry,
                                down * kRows, across * kCols);
  }
}

template <class Element, int kIndex>
void launch_variant(const Launch& launch) {
  constexpr Variant kVariant = kVariants[kIndex];
  const Problem& problem = launch.problem;
  const Arguments<Element> arguments{
      Operand<Element>::of(launch.operands.a, layout::lines_of_a(problem)),
      Operand<Element>::of(launch.operands.b, layout::lines_of_b(problem)),
      problem.batch,
      static_cast<int>(problem.k),
      entries_per_block(kVariant, problem, launch.queue.device),
      Divisor::of(ceil_div(problem.n, kVariant.thread_n)),
      Divisor::of(ceil_div(problem.m, kVariant.thread_m)),
      LinearEpilogue<Element>::of(problem, launch.operands)};
  const Grid grid{ceil_div(problem.batch, arguments.entries_per_block), kThreads, kSharedBytes};
  launch_kernel<tiny_kernel<Element, kVariant.thread_m, kVariant.thread_n>>(grid, launch.queue,
                                                                            arguments);
}

}  // namespace

void launch(const Launch& launch) {
  dispatch_dtype(launch.problem.dtype(), [&](auto tag) {
    dispatch_index<kVariantCount>(launch.schedule.variant, [&](auto index) {
      launch_variant<typename decltype(tag)::Type, decltype(index)::value>(launch);
    });
  });
}

}  // namespace mygemm::tiny
