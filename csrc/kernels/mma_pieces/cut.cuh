// A lane's share of 16 lines by one short sum: how it is cut into pieces, and how those multiply.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/mma/fragment.cuh"
#include "kernels/mma_pieces/spec.h"
#include "kernels/pieces/range.cuh"
#include "kernels/pieces/take_piece.cuh"
#include "layout/mma_fragment.h"

namespace mygemm::mma_pieces {

/// Values are read in the layout of tf32's instruction, and two of its steps make one of the
/// pieces'. That permutes K within a step, for A and B alike.
inline constexpr int kValueSteps = kShortSum / layout::step_depth(sizeof(float));
using Values = float[kValueSteps][layout::kQuadrants];

/// Makes a zero of each odd element (kernels/pieces/range.cuh) in the fragment's first `lines`, and
/// says whether there was one. The other lines hold anything. A NaN needs no such care, since its
/// pieces are NaN.
template <layout::Side kSide, int kParts>
MYGEMM_DEVICE bool take_out_odd(Values (&values)[kParts], int lines, int lane) {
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
  if (__builtin_expect(total < pieces::kOddMagnitude * pieces::kOddMagnitude, 1)) return false;

  bool found = false;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (pieces::is_odd(value(0, i)) || pieces::is_odd(value(kParts - 1, i))) {
      value(0, i) = value(kParts - 1, i) = 0;
      found |= layout::fragment_line(kSide, lane, i % layout::kQuadrants) < lines;
    }
  }
  return found;
}

template <Scheme kScheme, layout::Side kSide>
struct Cut {
  using Piece = std::conditional_t<kScheme == Scheme::bf16x6, __nv_bfloat16, __half>;
  static constexpr int kPieces = pieces::planes_of(kScheme).pieces;
  static constexpr int kSteps = kValueSteps / 2;

  mma::Fragment<Piece> fragments[kPieces][kSteps];
  /// fp16x3 only: what undoes the lift of each of the four lines or two that this lane's sums meet.
  float drops[4];

  /// Uses up the values.
  MYGEMM_DEVICE void take(Values& values, int lane) {
    if constexpr (kScheme == Scheme::bf16x6) {
      lift_alike(values);
    } else {
      lift_by_line(values, lane);
    }
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int q = 0; q < layout::kQuadrants; ++q) {
          fragments[piece][step][q] =
              pieces::take_piece<kScheme>(values[2 * step][q], values[2 * step + 1][q]);
        }
      }
    }
  }

 private:
  static MYGEMM_DEVICE void lift_alike(Values& values) {
#pragma unroll
    for (auto& step : values) {
#pragma unroll
      for (float& value : step) value *= pieces::kBf16Lift;
    }
  }

  /// Each short sum is scaled by itself, so no pass has to find the peak of a whole line first.
  MYGEMM_DEVICE void lift_by_line(Values& values, int lane) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto for_each_value = [&](const auto& visit) {
#pragma unroll
        for (int i = 0; i < kValueSteps * layout::kQuadrants; ++i) {
          const int q = i % layout::kQuadrants;
          if (layout::line_half(kSide, q) == half) visit(values[i / layout::kQuadrants][q]);
        }
      };
      float largest = 0;  // It passes over a NaN, whose pieces do the job.
      for_each_value([&](float value) { largest = ::fmaxf(largest, ::fabsf(value)); });
      largest = ::fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
      largest = ::fmaxf(largest, __shfl_xor_sync(~0U, largest, 2));
      const std::uint32_t peak = __float_as_uint(largest);
      for_each_value([&](float& value) { value *= pieces::fp16_lift(peak); });

      const float drop = pieces::fp16_drop(peak);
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
/// The products of A's first piece with B's others, and those the other way round, are summed apart
/// and then added, which is commutative. So A and B are treated alike, and a matrix times its own
/// transpose comes out exactly symmetric.
template <Scheme kScheme, int kFragments, class SumOf>
MYGEMM_DEVICE void add_short_sums(const Cut<kScheme, layout::Side::a>& a,
                                  const Cut<kScheme, layout::Side::b> (&b)[kFragments], float sign,
                                  const SumOf& sum_of) {
  using A = Cut<kScheme, layout::Side::a>;
  using Parts = float[2 * kFragments][4];
  const auto multiply = [&](Parts& into, int piece_a, int piece_b) {
#pragma unroll
    for (int step = 0; step < A::kSteps; ++step) {
#pragma unroll
      for (int j = 0; j < 2 * kFragments; ++j) {
        mma::multiply<typename A::Piece>(into[j], a.fragments[piece_a][step],
                                         b[j / 2].fragments[piece_b][step] + j % 2 * 2);
      }
    }
  };
  Parts parts = {};
  Parts swapped = {};
#pragma unroll
  for (int piece = A::kPieces - 1; piece > 0; --piece) {
    multiply(parts, 0, piece);
    multiply(swapped, piece, 0);
  }
#pragma unroll
  for (int i = 0; i < 8 * kFragments; ++i) parts[i / 4][i % 4] += swapped[i / 4][i % 4];
#pragma unroll
  for (int piece = (A::kPieces - 1) / 2; piece >= 0; --piece) multiply(parts, piece, piece);

#pragma unroll
  for (int j = 0; j < 2 * kFragments; ++j) {
#pragma unroll
    for (int s = 0; s < 4; ++s) {
      float& sum = sum_of(j, s);
      if constexpr (kScheme == Scheme::bf16x6) {
        sum = ::fmaf(parts[j][s], sign / (pieces::kBf16Lift * pieces::kBf16Lift), sum);
      } else {
        // One drop after the other, since their product may underflow where the result does not.
        sum = ::fmaf(parts[j][s] * a.drops[s / 2], sign * b[j / 2].drops[j % 2 * 2 + s % 2], sum);
      }
    }
  }
}

}  // namespace mygemm::mma_pieces
