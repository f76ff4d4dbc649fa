// A lane's share of a quantised B. It stands in for a Share, and loads four steps at a time.
#pragma once

#include <cstdint>

#include "kernels/common/decode.cuh"
#include "kernels/launch.h"
#include "kernels/sm80/mma_direct/spec.h"
#include "layout/mma_fragment.h"
#include "layout/weight.h"
#include "ptx/load.cuh"

namespace mygemm::mma_direct {

struct WeightOperand {
  const char* data;
  const std::uint32_t* scales;
  std::int64_t pitch_bytes;
  int scale_pitch;
  int group_shift;
  int extent;
  WeightFormat format;

  static WeightOperand of(const Launch& launch) {
    const Problem& problem = launch.problem;
    const auto weight = layout::Weight::of(problem.b.quantization, 1, problem.n, problem.k);
    return {static_cast<const char*>(launch.operands.b),
            reinterpret_cast<const std::uint32_t*>(launch.operands.scale_b),
            2 * weight.data.pitch,
            static_cast<int>(weight.scales.pitch / 2),
            weight.group_shift,
            static_cast<int>(problem.n),
            problem.b.quantization.format};
  }
};

/// Of each step, a lane has the k that lie together in memory: two of every eight in 4 bits, and
/// eight neighbours in 8. A's Share must take the same.
template <class Element, int kExtent, int kBits>
class WeightShare {
 public:
  static constexpr int kRows = kExtent / 8;
  static constexpr int kSteps = kWeightTileK / kStepK;

  MYGEMM_DEVICE WeightShare(const WeightOperand& operand, int /*entry*/, int first_n, int first_k,
                            int lane)
      : operand_(operand), row_(first_n + lane / 4 * kRows), column_(lane % 4), k_(first_k) {}

  /// Starts to load kSteps steps, from which on there are `k_left`.
  MYGEMM_DEVICE void load(int k_left) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = row_ + i;
      const bool is_inside = row < operand_.extent;
      if constexpr (kBits == 4) {
        ptx::load_if<kVectorBytes>(is_inside, data_[i],
                                   operand_.data +
                                       row / layout::kPackedRows * operand_.pitch_bytes +
                                       std::int64_t{k_ / kWeightTileK} * layout::kPackedBytes +
                                       layout::packed_offset(row, column_));
      } else {
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          const int k = step * kStepK + 8 * column_;
          ptx::load_if<8>(is_inside && k < k_left, data_[i] + 2 * step,
                          operand_.data + row * operand_.pitch_bytes + (k_ + k));
        }
      }
    }
    // The lane's rows are neighbours among the scales, whose rows are padded.
#pragma unroll
    for (int step = 0; step < (kBits == 4 ? kSteps : 1); ++step) {
      const std::int64_t line = (k_ + step * kStepK) >> operand_.group_shift;
      ptx::load_if<4 * kRows>(row_ < operand_.extent, scales_[step],
                              operand_.scales + line * operand_.scale_pitch + row_);
    }
  }

  MYGEMM_DEVICE void arrange(int step) {
    decode::with_policy<Element, kBits>(operand_.format, [&](auto policy) {
#pragma unroll
      for (int i = 0; i < kRows * kPairs; ++i) {
        const int row = i / kPairs;
        const decltype(policy) decode(operand_.format, scales_[kBits == 4 ? step : 0][row], step);
        pairs_[i] = kBits == 4 ? decode(data_[row][step], i % kPairs)
                               : decode(data_[row][kBits / 8 * (2 * step + i % kPairs / 2)], i % 2);
      }
    });
  }

  MYGEMM_DEVICE std::uint32_t word(int fragment, int instruction, int quadrant) const {
    return pairs_[(2 * fragment + layout::mn_half(layout::Side::b, quadrant)) * kPairs +
                  2 * instruction + layout::k_half(layout::Side::b, quadrant)];
  }

  MYGEMM_DEVICE void advance(int k) { k_ += k; }

 private:
  static constexpr int kPairs = kStepK / 8;

  const WeightOperand& operand_;
  int row_;
  int column_;
  int k_;
  std::uint32_t data_[kRows][kBits];
  std::uint32_t scales_[kSteps][kRows];
  std::uint32_t pairs_[kRows * kPairs];
};

}  // namespace mygemm::mma_direct
