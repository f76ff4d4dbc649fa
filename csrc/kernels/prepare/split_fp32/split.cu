// split: splits both operands into terms, in the layout that the product's stages have, and notes
// the rows that hold outliers. reader.cuh says what a block, a warp and a thread own.
#include <cstdint>
#include <type_traits>

#include "kernels/common/chunk.cuh"
#include "kernels/common/dispatch.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/prepare/split_fp32/launch.h"
#include "kernels/prepare/split_fp32/range.cuh"
#include "kernels/prepare/split_fp32/reader.cuh"
#include "kernels/prepare/split_fp32/take_term.cuh"
#include "ptx/dependent_launch.cuh"

namespace mygemm::split_fp32 {
namespace {

using Planes = layout::TermPlanes;

constexpr int kThreads = kBlockExtent * kThreadsPerRow;
static_assert(Planes::kDepth == 2 * kRunSpacing, "a thread has two runs of each step");

struct Operand {
  Reader reader;
  Packed packed;

  MYGEMM_HOST_DEVICE int words_to_clear() const {
    return 1 + packed.entries * (1 + packed.source_extent);
  }
  MYGEMM_DEVICE std::uint32_t* peak(const Place& place) const {
    return &packed.peak(place.entry, place.source_mn);
  }
};

/// A's blocks come first, then B's.
struct Arguments {
  Operand operands[2];

  MYGEMM_DEVICE bool is_b() const { return blockIdx.x >= operands[0].reader.blocks.count; }
  MYGEMM_DEVICE const Operand& operand() const { return operands[is_b() ? 1 : 0]; }
  MYGEMM_DEVICE Place place() const {
    return operand().reader.place(blockIdx.x - (is_b() ? operands[0].reader.blocks.count : 0));
  }
};

/// It passes over a NaN, whose terms are NaN as they should be.
MYGEMM_DEVICE std::uint32_t peak_of(const Run (&runs)[kRuns], bool counts_infinity) {
  float peak = 0;
#pragma unroll
  for (int i = 0; i < kRuns * kRunLength; ++i) {
    const float magnitude = ::fabsf(runs[i / kRunLength][i % kRunLength]);
    if (counts_infinity || magnitude != INFINITY) peak = ::fmaxf(peak, magnitude);
  }
  return __float_as_uint(peak);
}

/// Only the thread that first raises a row's peak to an outlier's lists the row.
MYGEMM_DEVICE void note_outlier(const Operand& operand, const Place& place, std::uint32_t peak) {
  if (atomicMax(operand.peak(place), peak) >= kOutlierBits) return;
  const Ledger& ledger = operand.packed.ledger;
  const std::uint32_t slot = atomicAdd(ledger.outlier_counts + place.entry, 1U);
  ledger.outlier_rows[place.entry * operand.packed.source_extent + slot] = place.source_mn;
  atomicAdd(ledger.outlier_total, 1U);
}

/// A chunk of 16-bit terms holds both runs. That permutes K within the step, for A and B alike.
template <Scheme kScheme>
MYGEMM_DEVICE void write_step(unsigned char* step, const Planes& planes, const Place& place,
                              bool falling, float lift, Run low, Run high) {
  const auto value = [&](int i) { return i < kRunLength ? low[i] : high[i - kRunLength]; };
  // Of three terms the last meets only the other operand's first, which has that value's sign
  // and is 0 only if the value is. So an infinity goes there, and leaves its sign in the first.
  const auto is_moved = [&](int i) { return kScheme == Scheme::bf16x6 && ::isinf(value(i)); };
  float rest[2 * kRunLength];
#pragma unroll
  for (int i = 0; i < 2 * kRunLength; ++i) {
    rest[i] = is_moved(i) ? ::copysignf(1, value(i)) : value(i) * lift;
  }
#pragma unroll
  for (int term = 0; term < terms_of(kScheme) && term < planes.terms; ++term) {
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < 2 * kRunLength; ++i) {
      if (term == 2 && is_moved(i)) rest[i] = value(i);
      if (i % 2 == 1) chunk[i / 2] = take_term<kScheme>(rest[i - 1], rest[i]);
    }
    store_chunk(
        step + planes.offset(place.mn, falling ? planes.terms - 1 - term : term, place.quarter),
        chunk);
  }
}

/// A kernel rather than a memset, which would break the chain of dependent launches.
__global__ void __launch_bounds__(kThreads)
    clear_kernel(const __grid_constant__ Arguments arguments) {
  const auto word = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
#pragma unroll
  for (const Operand& operand : arguments.operands) {
    if (word < operand.words_to_clear()) operand.packed.ledger.outlier_total[word] = 0;
  }
}

/// Finds each row's peak, which fp16x3 must know before it can cut any value.
__global__ void __launch_bounds__(kThreads)
    survey_kernel(const __grid_constant__ Arguments arguments) {
  const Operand& operand = arguments.operand();
  const Place place = arguments.place();
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  Run runs[kRuns];
  operand.reader.read(place, runs);
  std::uint32_t peak = peak_of(runs, /*counts_infinity=*/true);
#pragma unroll
  for (int distance = 1; distance < kThreadsPerRow; distance *= 2) {
    peak = larger(peak, __shfl_xor_sync(0xFFFFFFFF, peak, distance));
  }
  if (place.quarter != 0 || peak == 0) return;
  if (peak >= kOutlierBits) {
    note_outlier(operand, place, peak);
  } else {
    atomicMax(operand.peak(place), peak);
  }
}

template <Scheme kScheme>
__global__ void __launch_bounds__(kThreads)
    split_kernel(const __grid_constant__ Arguments arguments) {
  const Operand& operand = arguments.operand();
  const Packed& packed = operand.packed;
  const Place place = arguments.place();
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  if (place.mn >= packed.groups * Planes::kGroupRows) return;

  float lift = kBf16Lift;
  if (kScheme == Scheme::fp16x3 && place.source_mn < packed.source_extent) {
    lift = fp16_lift(*operand.peak(place));
  }
  Run runs[kRuns];
  operand.reader.read(place, runs);
  if constexpr (kScheme == Scheme::tf32) {
    const int row = place.entry * packed.groups * Planes::kGroupRows + place.mn;
    Run* const first = reinterpret_cast<Run*>(packed.planes) +
                       (row * packed.steps * Planes::kDepth + place.first_k) / kRunLength;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) first[i * kThreadsPerRow + place.quarter] = runs[i];
  } else {
    const Planes planes{packed.terms};
    const int step_bytes = packed.groups * planes.group_bytes();
    const int first_step = place.entry * packed.steps + place.first_k / Planes::kDepth;
    if constexpr (kScheme == Scheme::bf16x6) {
      const std::uint32_t peak = peak_of(runs, /*counts_infinity=*/packed.terms < 3);
      if (peak >= kOutlierBits) note_outlier(operand, place, peak);
    }
#pragma unroll
    for (int i = 0; i < kRuns / 2; ++i) {
      write_step<kScheme>(packed.planes + (first_step + i) * step_bytes, planes, place,
                          arguments.is_b(), lift, runs[2 * i], runs[2 * i + 1]);
    }
  }
}

Packed place_in(void* scratch, const Footprint& footprint, bool c_is_d) {
  // Gathering an eighth of both operands' rows takes as long as the whole product on CUDA cores.
  constexpr int kGatheredShare = 8;
  Packed packed{};
  packed.most_outliers = c_is_d ? 0
                                : static_cast<std::uint32_t>(
                                      footprint.entries * footprint.source_extent / kGatheredShare);
  packed.terms = footprint.terms;
  packed.entries = static_cast<int>(footprint.entries);
  packed.source_extent = static_cast<int>(footprint.source_extent);
  packed.groups = static_cast<int>(footprint.groups);
  packed.steps = static_cast<int>(footprint.steps);
  packed.planes = static_cast<unsigned char*>(scratch);
  if (footprint.ledger_bytes == 0) return packed;
  Ledger& ledger = packed.ledger;
  ledger.outlier_total = reinterpret_cast<std::uint32_t*>(
      packed.planes + static_cast<std::int64_t>(footprint.term_bytes));
  ledger.outlier_counts = ledger.outlier_total + 1;
  ledger.peaks = ledger.outlier_counts + footprint.entries;
  ledger.outlier_rows = ledger.peaks + footprint.entries * footprint.source_extent;
  return packed;
}

Operand operand_of(const Problem& problem, const void* source, const layout::Lines& lines,
                   Reading if_complex, Packed packed) {
  Reader reader{};
  reader.source = source;
  reader.view = OperandView::of(lines);
  reader.in_vectors = reader.view.k_major && lines.has_vectors(kRunLength);
  reader.reading = lines.element_bytes == 2 ? Reading::bfloat16 : Reading::float32;
  if (is_complex(problem.dtype())) reader.reading = if_complex;
  packed.row_shift = reader.reading == Reading::complex_b ? 1 : 0;
  reader.real_k = static_cast<int>(problem.k * parts_of(problem));
  reader.blocks = OperandBlocks::of(packed.planes == nullptr ? 0 : packed.entries,
                                    ceil_div(packed.groups, kBlockExtent / Planes::kGroupRows),
                                    ceil_div(reader.real_k, kBlockDepth));
  return {reader, packed};
}

}  // namespace

PackedPair split(const Launch& launch, Scheme scheme, void* scratch_a, void* scratch_b) {
  const Problem& problem = launch.problem;
  const bool c_is_d = problem.has_c && launch.operands.c == launch.operands.d;
  const Operand a =
      operand_of(problem, launch.operands.a, layout::lines_of_a(problem), Reading::complex_a,
                 place_in(scratch_a, footprint_of_a(scheme, problem), c_is_d));
  const Operand b =
      operand_of(problem, launch.operands.b, layout::lines_of_b(problem), Reading::complex_b,
                 place_in(scratch_b, footprint_of_b(scheme, problem), c_is_d));
  const Arguments arguments{{a, b}};
  const Grid grid{a.reader.blocks.count + b.reader.blocks.count, kThreads};

  if (keeps_ledger(scheme)) {
    const int words = larger(a.words_to_clear(), b.words_to_clear());
    launch_kernel<clear_kernel>({ceil_div(words, kThreads), kThreads}, launch.queue, arguments);
  }
  if (scheme == Scheme::fp16x3) launch_kernel<survey_kernel>(grid, launch.queue, arguments);
  dispatch_index<kSchemeCount>(static_cast<int>(scheme), [&](auto index) {
    constexpr auto kScheme = static_cast<Scheme>(decltype(index)::value);
    launch_kernel<split_kernel<kScheme>>(grid, launch.queue, arguments);
  });
  return {a.packed, b.packed};
}

}  // namespace mygemm::split_fp32
