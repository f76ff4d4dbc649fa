// Writes out a quantised weight's values: for a backward pass, or for a product of so many rows
// that the dense kernels repay it.
//
// A block owns 8 rows by 512 of K, and a thread the same run of 8 in each 128 of one row.
#include <cstdint>

#include "kernels/common/decode.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/launch.h"
#include "kernels/passes/rows.cuh"
#include "layout/divisor.h"
#include "layout/weight.h"
#include "ptx/dependent_launch.cuh"

namespace mygemm::passes {
namespace {

constexpr int kTiles = 4;
constexpr int kRun = 8;
constexpr int kRunsPerTile = kWeightTileK / kRun;
static_assert(kThreads == layout::kPackedRows * kRunsPerTile);

struct Arguments {
  DecodeStep step;
  layout::Weight weight;
  layout::Divisor across;
  layout::Divisor down;
};

template <class Element, int kBits>
__global__ void __launch_bounds__(kThreads)
    decode_kernel(const __grid_constant__ Arguments arguments) {
  const DecodeStep& step = arguments.step;
  const layout::Weight& weight = arguments.weight;
  const auto [line, across] = arguments.across.divide(static_cast<int>(blockIdx.x));
  const auto [entry, down] = arguments.down.divide(line);
  const int row = down * layout::kPackedRows + static_cast<int>(threadIdx.x / kRunsPerTile);
  const auto run = static_cast<int>(threadIdx.x % kRunsPerTile);
  const int first_k = across * kTiles * kWeightTileK + run * kRun;
  const auto* data =
      static_cast<const char*>(step.data) +
      2 * (entry * weight.data.entry_stride + (kBits == 4 ? down : row) * weight.data.pitch);
  const auto* scales =
      static_cast<const std::uint32_t*>(step.scales) + entry * weight.scales.entry_stride / 2 + row;
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  if (row >= step.n) return;

  // A run is the same pair of each of four 4-bit words, or both pairs of two 8-bit ones.
  constexpr int kWords = kBits == 4 ? 4 : 2;
  std::uint32_t words[kTiles][kWords] = {};
  std::uint32_t of_scales[kTiles] = {};
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const int k = first_k + tile * kWeightTileK;
    if (k >= step.k) break;
    of_scales[tile] = scales[(k >> weight.group_shift) * weight.scales.pitch / 2];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const std::int64_t offset = kBits == 4
                                      ? std::int64_t{k / kWeightTileK} * layout::kPackedBytes +
                                            layout::packed_offset(row, i) + run / 4 * 4
                                      : k + 4 * i;
      words[tile][i] = *reinterpret_cast<const std::uint32_t*>(data + offset);
    }
  }

  Element* const result =
      static_cast<Element*>(step.result) + (std::int64_t{entry} * step.n + row) * step.k;
  decode::with_policy<Element, kBits>(step.quantization.format, [&](auto policy) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int k = first_k + tile * kWeightTileK;
      if (k >= step.k) break;
      const decltype(policy) decode(step.quantization.format, of_scales[tile], run / 4);
      Vector<std::uint32_t, 4> pairs;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs[i] = kBits == 4 ? decode(words[tile][i % kWords], run % 4)
                              : decode(words[tile][i / 2], i % 2);
      write_run(result + k, 1, step.k - k, reinterpret_cast<const Vector<Element, kRun>&>(pairs));
    }
  });
}

}  // namespace

void launch(const DecodeStep& step, const Queue& queue) {
  const int across = ceil_div(step.k, kTiles * kWeightTileK);
  const int down = ceil_div(step.n, layout::kPackedRows);
  const Grid grid{std::int64_t{step.entries} * down * across, kThreads};
  const Arguments arguments{step,
                            layout::Weight::of(step.quantization, step.entries, step.n, step.k),
                            layout::Divisor::of(across), layout::Divisor::of(down)};
  dispatch_rows(step.dtype, [&](auto type) {
    using Element = decltype(type);
    if constexpr (kIs16BitFloat<Element>) {
      has_4_bits(step.quantization.format)
          ? launch_kernel<decode_kernel<Element, 4>>(grid, queue, arguments)
          : launch_kernel<decode_kernel<Element, 8>>(grid, queue, arguments);
    }
  });
}

}  // namespace mygemm::passes
