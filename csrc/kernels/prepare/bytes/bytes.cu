// bytes: copies an operand of any strides to its planes of bytes; spec.h has their layout.
//
// A thread owns 16 of K in one line, which become one chunk of each plane. A warp owns eight lines
// by 64 of K, so whichever way the operand lies, its loads and stores use whole sectors and nothing
// needs to pass through shared memory. A block owns 32 lines by 128 of K.
#include <cstdint>

#include "kernels/common/chunk.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/common/operand_blocks.h"
#include "kernels/common/operand_view.h"
#include "kernels/launch.h"
#include "kernels/prepare/bytes/spec.h"
#include "ptx/dependent_launch.cuh"

namespace mygemm::bytes {
namespace {

constexpr int kRunLength = kVectorBytes;
constexpr int kRunsPerWarp = 4;
constexpr int kBlockLines = 32;
constexpr int kBlockDepth = 128;
constexpr int kThreads = kBlockLines * kBlockDepth / kRunLength;

/// The planes fit in scratch memory, so their offsets fit in 32 bits.
struct Operand {
  const void* source;
  OperandView view;
  int element_bytes;
  bool in_vectors;  ///< Each run is whole aligned vectors.
  int k;
  unsigned char* lowest_plane;  ///< Of the first line.
  int plane_step;               ///< To the plane of the next higher byte.
  int plane_length;
  OperandBlocks blocks;
};

/// A's blocks come first, then B's.
struct Arguments {
  Operand operands[2];
};

struct Place {
  int entry;
  int line;
  int k;
};

MYGEMM_DEVICE Place place_of(const Operand& operand, unsigned block) {
  const auto [entry, down, deep] = operand.blocks.locate(block, operand.view.k_major);
  const unsigned line = threadIdx.x / kRunsPerWarp % kBlockLines;
  const unsigned run =
      threadIdx.x / (kRunsPerWarp * kBlockLines) * kRunsPerWarp + threadIdx.x % kRunsPerWarp;
  return {static_cast<int>(entry), static_cast<int>(down * kBlockLines + line),
          static_cast<int>(deep * kBlockDepth + run * kRunLength)};
}

template <class Element>
MYGEMM_DEVICE Vector<Element, kRunLength> read_run(const Operand& operand, const Place& place) {
  const Element* first = static_cast<const Element*>(operand.source) +
                         operand.view.offset(place.entry, place.line, place.k);
  const int left = operand.k - place.k;
  if (operand.in_vectors && left >= kRunLength) {
    return *reinterpret_cast<const Vector<Element, kRunLength>*>(first);
  }
  Vector<Element, kRunLength> run;
#pragma unroll
  for (int i = 0; i < kRunLength; ++i, first += operand.view.k_stride) {
    run[i] = i < left ? *first : Element{0};
  }
  return run;
}

/// Byte `position` of each of four elements.
template <class Element>
MYGEMM_DEVICE std::uint32_t gather_bytes(const Element* four, int position) {
  const auto word = [&](int i) { return static_cast<std::uint32_t>(four[i] >> position / 4 * 32); };
  const std::uint32_t from_each = 0x40 + 0x11 * (position % 4);
  return __byte_perm(__byte_perm(word(0), word(1), from_each),
                     __byte_perm(word(2), word(3), from_each), 0x5410);
}

template <class Element>
MYGEMM_DEVICE void cut(const Operand& operand, const Place& place) {
  constexpr int kPlanes = sizeof(Element);
  const Vector<Element, kRunLength> run = read_run<Element>(operand, place);
  const int line = place.entry * operand.view.extent + place.line;
  unsigned char* lowest = operand.lowest_plane + line * kPlanes * operand.plane_length + place.k;
#pragma unroll
  for (int position = 0; position < kPlanes; ++position) {
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < kRunLength / 4; ++i) chunk[i] = gather_bytes(&run[4 * i], position);
    store_chunk(lowest + position * operand.plane_step, chunk);
  }
}

__global__ void __launch_bounds__(kThreads)
    bytes_kernel(const __grid_constant__ Arguments arguments) {
  const bool is_b = blockIdx.x >= arguments.operands[0].blocks.count;
  const Operand& operand = arguments.operands[is_b ? 1 : 0];
  const Place place =
      place_of(operand, blockIdx.x - (is_b ? arguments.operands[0].blocks.count : 0));
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  if (place.line >= operand.view.extent || place.k >= operand.plane_length) return;
  // clang-format off
  switch (operand.element_bytes) {
    case 1:  return cut<std::uint8_t>(operand, place);
    case 2:  return cut<std::uint16_t>(operand, place);
    case 4:  return cut<std::uint32_t>(operand, place);
    default: return cut<std::uint64_t>(operand, place);
  }
  // clang-format on
}

/// Four 8-bit lines that lie side by side are one line of 32-bit words, whose planes in rising
/// order are those four lines again. That takes a quarter of the loads.
layout::Lines in_words_if_possible(layout::Lines lines) {
  constexpr int kWord = 4;
  if (lines.element_bytes == 1 && lines.major == layout::Major::mn && lines.has_vectors(kWord) &&
      lines.length % kWord == 0) {
    lines.element_bytes = kWord;
    lines.length /= kWord;
    lines.pitch /= kWord;
    lines.entry_stride /= kWord;
  }
  return lines;
}

Operand operand_of(const void* source, const layout::Lines& given, void* planes, bool falling) {
  if (planes == nullptr) return {};
  const layout::Lines lines = in_words_if_possible(given);
  Operand operand{};
  operand.source = source;
  operand.view = OperandView::of(lines);
  operand.element_bytes = lines.element_bytes;
  operand.in_vectors = operand.view.k_major && lines.has_vectors(lines.vector_elements());
  operand.k = static_cast<int>(lines.k());
  operand.plane_length = static_cast<int>(plane_length(lines.k()));
  operand.plane_step = falling ? -operand.plane_length : operand.plane_length;
  operand.lowest_plane =
      static_cast<unsigned char*>(planes) + (falling ? pitch_of(lines) - operand.plane_length : 0);
  operand.blocks = OperandBlocks::of(lines.entries, ceil_div(operand.view.extent, kBlockLines),
                                     ceil_div(operand.plane_length, kBlockDepth));
  return operand;
}

}  // namespace

void launch(const Launch& launch, void* planes_a, void* planes_b) {
  const Problem& problem = launch.problem;
  const Arguments arguments{
      {operand_of(launch.operands.a, layout::lines_of_a(problem), planes_a, /*falling=*/false),
       operand_of(launch.operands.b, layout::lines_of_b(problem), planes_b,
                  /*falling=*/is_wide_integer(problem.dtype()))}};
  const Grid grid{arguments.operands[0].blocks.count + arguments.operands[1].blocks.count,
                  kThreads};
  launch_kernel<bytes_kernel>(grid, launch.queue, arguments);
}

}  // namespace mygemm::bytes
