// Quantises a matrix to e4m3 with block scales, and its transpose too, in one pass.
//
// A block owns a square of 128 x 128, which it puts in shared memory. Of each copy a thread then
// owns 8 x 8, and half a warp eight lines, whose scales it finds by shuffles. The transpose differs
// only in which 8 x 8 a thread reads, and in which direction.
//
// The gate's backward pass fills three squares, so its results never reach memory in 16 bits.
#include <cstdint>
#include <type_traits>

#include "kernels/common/block_scales.cuh"
#include "kernels/common/warp_scan.cuh"
#include "kernels/epilogue/activation.cuh"
#include "kernels/launch.h"
#include "kernels/passes/rows.cuh"
#include "ptx/dependent_launch.cuh"
#include "ptx/shared_memory.cuh"

namespace mygemm::passes {
namespace {

constexpr int kOwn = 8;
constexpr int kAcross = kScaleBlock / kOwn;
constexpr int kSquareThreads = kAcross * kAcross;
constexpr int kWarps = kSquareThreads / kWarpSize;

template <class Element>
using Eight = Vector<Element, kOwn>;

template <class Element>
struct Square {
  Eight<Element> runs[kScaleBlock][kAcross];
  Peak peaks[2][kWarps];  ///< For each copy.

  /// Swizzled, so that threads that go down meet no more bank conflicts than those that go across.
  MYGEMM_DEVICE Eight<Element>& at(int down, int i, int across) {
    return runs[down * kOwn + i][across ^ down];
  }
};

/// The square's first element, and the thread's place in it, in eights.
struct Place {
  int entry;
  int row;
  int col;
  int down;
  int across;
};

template <class Element>
MYGEMM_DEVICE void fill(const QuantizeStep& step, const Place& place, Square<Element>* square) {
  const int row = place.row + place.down * kOwn;
  const int col = place.col + place.across * kOwn;
  const auto* source = static_cast<const Element*>(step.source);
  const auto start = [&](int i) {
    return source +
           step.strides.offset(place.entry, step.gather ? step.gather[row + i] : row + i, col);
  };
  if (step.rows - row >= kOwn && step.strides.row % kOwn == 0 &&
      is_one_vector<kOwn>(start(0), step.strides.col, step.cols - col)) {
    Eight<Element> runs[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) runs[i] = *reinterpret_cast<const Eight<Element>*>(start(i));
#pragma unroll
    for (int i = 0; i < kOwn; ++i) square->at(place.down, i, place.across) = runs[i];
    return;
  }
#pragma unroll 1
  for (int i = 0; i < kOwn; ++i) {
    square->at(place.down, i, place.across) =
        i < step.rows - row ? read_run<Element, kOwn>(start(i), step.strides.col, step.cols - col)
                            : Eight<Element>{};
  }
}

template <class Element>
MYGEMM_DEVICE void fill(const QuantizeGateStep& step, const Place& place,
                        Square<Element>* squares) {
  const int col = place.col + place.across * kOwn;
  constexpr int kInFlight = 4;
#pragma unroll 1
  for (int first = 0; first < kOwn; first += kInFlight) {
    Eight<Element> inputs[kInFlight][3] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const std::int64_t row = place.row + place.down * kOwn + first + i;
      const auto read = [&](const void* rows, std::int64_t index) {
        return *reinterpret_cast<const Eight<Element>*>(static_cast<const Element*>(rows) +
                                                        index * step.cols + col);
      };
      if (row >= step.rows || col >= step.cols) continue;
      inputs[i][0] = read(step.factors, 2 * row);
      inputs[i][1] = read(step.factors, 2 * row + 1);
      inputs[i][2] = read(step.grad_hidden, row);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      auto gates = convert_each<float>(inputs[i][0]);
      const auto ups = convert_each<float>(inputs[i][1]);
      const auto grads = convert_each<float>(inputs[i][2]);
      const auto slopes = activate(step.activation, gates);
      const auto put = [&](int part, auto... factors) {
        squares[part].at(place.down, first + i, place.across) =
            each([](auto... values) { return convert<Element>((values * ...)); }, factors...);
      };
      put(0, slopes, grads, ups);
      put(1, grads, gates);
      put(2, gates, ups);
    }
  }
}

MYGEMM_DEVICE Peak across_lanes(Peak peak, int lanes) {
#pragma unroll
  for (int distance = 1; distance < lanes; distance *= 2)
    peak = larger(peak, __shfl_xor_sync(kAllLanes, peak, distance));
  return peak;
}

/// Called by the whole block. `lines` and `length` are those of the copy.
template <bool kTransposes, class Element>
MYGEMM_DEVICE void emit(Square<Element>& square, const Fp8Copy& copy, const Place& place, int lines,
                        int length) {
  Eight<Element> runs[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    runs[i] = kTransposes ? square.at(place.across, i, place.down)
                          : square.at(place.down, i, place.across);
  }
  const auto value = [&](int line, int k) {
    return convert<float>(kTransposes ? runs[k][line] : runs[line][k]);
  };
  Peak peaks[kOwn] = {};
#pragma unroll
  for (int i = 0; i < kOwn * kOwn; ++i)
    peaks[i / kOwn] = larger(peaks[i / kOwn], peak_of(value(i / kOwn, i % kOwn)));

  const bool is_square = copy.scale == Scale::square_blocks;
  if (is_square) {
    Peak peak = 0;
#pragma unroll
    for (const Peak of_line : peaks) peak = larger(peak, of_line);
    peak = across_lanes(peak, kWarpSize);
    if (threadIdx.x % kWarpSize == 0) square.peaks[kTransposes][threadIdx.x / kWarpSize] = peak;
    __syncthreads();
#pragma unroll
    for (const Peak of_warp : square.peaks[kTransposes]) peak = larger(peak, of_warp);
#pragma unroll
    for (Peak& of_line : peaks) of_line = peak;
  } else {
#pragma unroll
    for (Peak& of_line : peaks) of_line = across_lanes(of_line, kAcross);
  }

  const int line = (kTransposes ? place.col : place.row) + place.down * kOwn;
  const int k = (kTransposes ? place.row : place.col) + place.across * kOwn;
  auto* to =
      static_cast<std::uint8_t*>(copy.values) + copy.strides.offset(place.entry, line, 0) + k;
  float own_scale = 0;
#pragma unroll
  for (int i = 0; i < kOwn; ++i, to += copy.strides.row) {
    const Quantizer quantize(peaks[i]);
    if (i == place.across) own_scale = quantize.scale();
    Vector<std::uint16_t, kOwn / 2> bytes;
#pragma unroll
    for (int j = 0; j < kOwn; j += 2) bytes[j / 2] = quantize(value(i, j), value(i, j + 1));
    if (i < lines - line && k < length) *reinterpret_cast<decltype(bytes)*>(to) = bytes;
  }
  if (is_square ? threadIdx.x == 0 : place.across < smaller(kOwn, lines - line)) {
    copy.scales[copy.scale_strides.offset(
        place.entry, is_square ? line / kScaleBlock : line + place.across, k / kScaleBlock)] =
        own_scale;
  }
}

template <class Step>
constexpr int kParts = sizeof(Step::copies) / sizeof(Fp8Copies);

template <class Element, class Step>
__global__ void __launch_bounds__(kSquareThreads, kParts<Step> * sizeof(Element) > 2 ? 2 : 3)
    quantize_kernel(const __grid_constant__ Step step) {
  auto& squares = ptx::shared_storage<Square<Element>[kParts<Step>]>();
  const auto across = static_cast<unsigned>(ceil_div(step.cols, kScaleBlock));
  const auto down = static_cast<unsigned>(ceil_div(step.rows, kScaleBlock));
  const Place place{static_cast<int>(blockIdx.x / across / down),
                    static_cast<int>(blockIdx.x / across % down) * kScaleBlock,
                    static_cast<int>(blockIdx.x % across) * kScaleBlock,
                    static_cast<int>(threadIdx.x) / kAcross,
                    static_cast<int>(threadIdx.x) % kAcross};
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  fill(step, place, squares);
  __syncthreads();
#pragma unroll 1
  for (int part = 0; part < kParts<Step>; ++part) {
    const auto& [rows, columns] = step.copies[part];
    if (rows.values != nullptr) emit<false>(squares[part], rows, place, step.rows, step.cols);
    if (columns.values != nullptr) emit<true>(squares[part], columns, place, step.cols, step.rows);
  }
}

template <class Element, class Step>
void launch_squares(const Step& step, std::int64_t entries, const Queue& queue) {
  launch_kernel<quantize_kernel<Element, Step>>(
      {entries * ceil_div(step.rows, kScaleBlock) * ceil_div(step.cols, kScaleBlock),
       kSquareThreads, kParts<Step> * sizeof(Square<Element>)},
      queue, step);
}

}  // namespace

void launch(const QuantizeStep& step, const Queue& queue) {
  dispatch_rows(step.dtype,
                [&](auto type) { launch_squares<decltype(type)>(step, step.entries, queue); });
}

void launch(const QuantizeGateStep& step, const Queue& queue) {
  step.dtype == DType::bf16 ? launch_squares<__nv_bfloat16>(step, 1, queue)
                            : launch_squares<__half>(step, 1, queue);
}

}  // namespace mygemm::passes
