// A lane's share of 16 rows by one short sum: how it is cut into terms, and how those multiply.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/prepare/split_fp32/range.cuh"
#include "kernels/prepare/split_fp32/take_term.cuh"
#include "kernels/sm80/mma/fragment.cuh"
#include "kernels/sm80/mma_fp32/spec.h"
#include "layout/mma_fragment.h"

namespace mygemm::mma_fp32 {

/// Values are read in the layout of tf32's instruction, and two of its steps make one of the
/// terms'. That permutes K within a step, for A and B alike.
inline constexpr int kValueSteps = kShortSum / layout::step_depth(sizeof(float));
using Values = float[kValueSteps][layout::kQuadrants];

/// Makes a zero of each outlier (kernels/prepare/split_fp32/range.cuh) in the fragment's first
/// `extent`, and says whether there was one. The other rows hold anything. A NaN needs no such
/// care, since its terms are NaN.
template <layout::Side kSide, int kParts>
MYGEMM_DEVICE bool take_out_outliers(Values (&values)[kParts], int extent, int lane) {
  constexpr int kCount = kValueSteps * layout::kQuadrants;
  const auto value = [&](int part, int i) -> float& {
    return values[part][i / layout::kQuadrants][i % layout::kQuadrants];
  };
  // One instruction for each value, on the unit that cutting leaves idle.
  float squares[layout::kQuadrants] = {};
#pragma unroll
  for (int i = 0; i < kParts * kCount; ++i) {
    float& sum = squares[i % layout::kQuadrants];
    sum = ::fmaf(value(i / kCount, i % kCount), value(i / kCount, i % kCount), sum);
  }
  const float total = (squares[0] + squares[1]) + (squares[2] + squares[3]);
  if (__builtin_expect(total < split_fp32::kOutlierMagnitude * split_fp32::kOutlierMagnitude, 1))
    return false;

  bool found = false;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (split_fp32::is_outlier(value(0, i)) || split_fp32::is_outlier(value(kParts - 1, i))) {
      value(0, i) = value(kParts - 1, i) = 0;
      found |= layout::fragment_mn(kSide, lane, i % layout::kQuadrants) < extent;
    }
  }
  return found;
}

template <Scheme kScheme, layout::Side kSide>
struct Cut {
  using Term = std::conditional_t<kScheme == Scheme::bf16x6, __nv_bfloat16, __half>;
  static constexpr int kTerms = split_fp32::terms_of(kScheme);
  static constexpr int kSteps = kValueSteps / 2;

  mma::Fragment<Term> fragments[kTerms][kSteps];
  /// fp16x3 only: what undoes the lift of each of the four rows or two that this lane's sums meet.
  float drops[4];

  /// Uses up the values.
  MYGEMM_DEVICE void take(Values& values, int lane) {
    if constexpr (kScheme == Scheme::bf16x6) {
      lift_alike(values);
    } else {
      lift_by_row(values, lane);
    }
#pragma unroll
    for (int term = 0; term < kTerms; ++term) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int q = 0; q < layout::kQuadrants; ++q) {
          fragments[term][step][q] =
              split_fp32::take_term<kScheme>(values[2 * step][q], values[2 * step + 1][q]);
        }
      }
    }
  }

 private:
  static MYGEMM_DEVICE void lift_alike(Values& values) {
#pragma unroll
    for (auto& step : values) {
#pragma unroll
      for (float& value : step) value *= split_fp32::kBf16Lift;
    }
  }

  /// Each short sum is scaled by itself, so no pass has to find the peak of a whole row first.
  MYGEMM_DEVICE void lift_by_row(Values& values, int lane) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto for_each_value = [&](const auto& visit) {
#pragma unroll
        for (int i = 0; i < kValueSteps * layout::kQuadrants; ++i) {
          const int q = i % layout::kQuadrants;
          if (layout::mn_half(kSide, q) == half) visit(values[i / layout::kQuadrants][q]);
        }
      };
      float largest = 0;  // It passes over a NaN, whose terms do the job.
      for_each_value([&](float value) { largest = ::fmaxf(largest, ::fabsf(value)); });
      largest = ::fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
      largest = ::fmaxf(largest, __shfl_xor_sync(~0U, largest, 2));
      const std::uint32_t peak = __float_as_uint(largest);
      for_each_value([&](float& value) { value *= split_fp32::fp16_lift(peak); });

      const float drop = split_fp32::fp16_drop(peak);
      if constexpr (kSide == layout::Side::a) {
        drops[half] = drop;
      } else {
        // Lanes 4 * c to 4 * c + 3 have cut column c.
#pragma unroll
        for (int s = 0; s < 2; ++s) {
          drops[2 * half + s] = __shfl_sync(~0U, drop, 4 * layout::sum_col(lane, s));
        }
      }
    }
  }
};

/// Adds `sign` times the product of `a` and a row of fragments of B to their sums, which
/// `sum_of(instruction, i)` names.
///
/// The Tensor Cores truncate at every instruction, which would add up to a drift. So they start
/// from zero, the smallest products first, and CUDA cores, which round, keep the long sum.
///
/// The products of A's first term with B's others, and those the other way round, are summed apart
/// and then added, which is commutative. So A and B are treated alike, and a matrix times its own
/// transpose comes out exactly symmetric.
template <Scheme kScheme, int kFragments, class SumOf>
MYGEMM_DEVICE void add_short_sums(const Cut<kScheme, layout::Side::a>& a,
                                  const Cut<kScheme, layout::Side::b> (&b)[kFragments], float sign,
                                  const SumOf& sum_of) {
  using A = Cut<kScheme, layout::Side::a>;
  using Parts = float[2 * kFragments][4];
  const auto multiply = [&](Parts& into, int term_a, int term_b) {
#pragma unroll
    for (int step = 0; step < A::kSteps; ++step) {
#pragma unroll
      for (int j = 0; j < 2 * kFragments; ++j) {
        mma::multiply<typename A::Term>(into[j], a.fragments[term_a][step],
                                        b[j / 2].fragments[term_b][step] + j % 2 * 2);
      }
    }
  };
  Parts parts = {};
  Parts swapped = {};
#pragma unroll
  for (int term = A::kTerms - 1; term > 0; --term) {
    multiply(parts, 0, term);
    multiply(swapped, term, 0);
  }
#pragma unroll
  for (int i = 0; i < 8 * kFragments; ++i) parts[i / 4][i % 4] += swapped[i / 4][i % 4];
#pragma unroll
  for (int term = (A::kTerms - 1) / 2; term >= 0; --term) multiply(parts, term, term);

#pragma unroll
  for (int j = 0; j < 2 * kFragments; ++j) {
#pragma unroll
    for (int s = 0; s < 4; ++s) {
      float& sum = sum_of(j, s);
      if constexpr (kScheme == Scheme::bf16x6) {
        sum = ::fmaf(parts[j][s], sign / (split_fp32::kBf16Lift * split_fp32::kBf16Lift), sum);
      } else {
        // One drop after the other, since their product may underflow where the result does not.
        sum = ::fmaf(parts[j][s] * a.drops[s / 2], sign * b[j / 2].drops[j % 2 * 2 + s % 2], sum);
      }
    }
  }
}

}  // namespace mygemm::mma_fp32
