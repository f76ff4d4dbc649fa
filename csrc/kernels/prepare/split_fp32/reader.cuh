// Reads an operand of any strides, real or complex, as real K-major rows.
//
// A block takes 64 rows by 64 of K, and a warp one group of eight rows. The four threads of a
// row each take every fourth run of four values. Whichever way the operand lies, each of a warp's
// loads then uses whole sectors, and nothing needs to pass through shared memory.
#pragma once

#include <cstdint>

#include "kernels/common/numeric.cuh"
#include "kernels/common/operand_blocks.h"
#include "kernels/common/operand_view.h"
#include "kernels/prepare/split_fp32/launch.h"

namespace mygemm::split_fp32 {

inline constexpr int kBlockExtent = 64;
inline constexpr int kBlockDepth = layout::kSliceUnit;
inline constexpr int kThreadsPerRow = 4;
inline constexpr int kRunLength = 4;
inline constexpr int kRunSpacing = kThreadsPerRow * kRunLength;
inline constexpr int kRuns = kBlockDepth / kRunSpacing;

using Run = Vector<float, kRunLength>;

enum class Reading : std::uint8_t { float32, bfloat16, complex_a, complex_b };

/// A thread's share of an operand.
struct Place {
  int entry;
  int mn;  ///< A real one.
  int source_mn;
  int first_k;  ///< The block's.
  int quarter;  ///< Which of its row's threads this is.
};

struct Reader {
  const void* source;
  OperandView view;
  Reading reading;
  bool in_vectors;  ///< Each run is one aligned vector.
  int real_k;
  OperandBlocks blocks;

  MYGEMM_DEVICE Place place(unsigned block) const {
    const auto [entry, down, deep] = blocks.locate(block, view.k_major);
    const auto mn = static_cast<int>(down * kBlockExtent + threadIdx.x / kThreadsPerRow);
    return {static_cast<int>(entry), mn, reading == Reading::complex_b ? mn / 2 : mn,
            static_cast<int>(deep * kBlockDepth), static_cast<int>(threadIdx.x % kThreadsPerRow)};
  }

  /// Whatever lies outside the operand reads as zero.
  MYGEMM_DEVICE void read(const Place& place, Run (&runs)[kRuns]) const {
    const int k = place.first_k + place.quarter * kRunLength;
    const int left = place.source_mn < view.extent ? real_k - k : 0;
    if (reading == Reading::float32) {
      read_real(at<float>(place, k), left, runs);
    } else if (reading == Reading::bfloat16) {
      read_real(at<__nv_bfloat16>(place, k), left, runs);
    } else {
      read_complex(at<Complex<float>>(place, k / 2), left, place.mn % 2 == 1, runs);
    }
  }

 private:
  template <class Element>
  MYGEMM_DEVICE const Element* at(const Place& place, int k) const {
    return static_cast<const Element*>(source) + view.offset(place.entry, place.source_mn, k);
  }

  template <class Element>
  MYGEMM_DEVICE void read_real(const Element* first, int left, Run (&runs)[kRuns]) const {
    if (in_vectors && left >= (kRuns - 1) * kRunSpacing + kRunLength) {
#pragma unroll
      for (int r = 0; r < kRuns; ++r) {
        const auto run =
            *reinterpret_cast<const Vector<Element, kRunLength>*>(first + r * kRunSpacing);
        runs[r] = convert_each<float>(run);
      }
      return;
    }
#pragma unroll
    for (int r = 0; r < kRuns; ++r) {
#pragma unroll
      for (int i = 0; i < kRunLength; ++i) {
        const int k = r * kRunSpacing + i;
        runs[r][i] = static_cast<float>(k < left ? first[k * view.k_stride] : Element{});
      }
    }
  }

  MYGEMM_DEVICE void read_complex(const Complex<float>* first, int left, bool second_row,
                                  Run (&runs)[kRuns]) const {
#pragma unroll
    for (int r = 0; r < kRuns; ++r) {
#pragma unroll
      for (int i = 0; i < kRunLength; i += 2) {
        const int k = r * kRunSpacing + i;
        Complex<float> value = k < left ? first[k / 2 * view.k_stride] : Complex<float>{};
        if (reading == Reading::complex_b) {
          value = second_row ? Complex<float>{value.imag, value.real}
                             : Complex<float>{value.real, -value.imag};
        }
        runs[r][i] = value.real;
        runs[r][i + 1] = value.imag;
      }
    }
  }
};

}  // namespace mygemm::split_fp32
