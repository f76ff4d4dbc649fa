// A lane's share of one operand, and its way from global memory into fragments.
//
// A product stays the same if A and B permute K alike, or if D is permuted as their rows are. So a
// lane can take neighbours in memory, whichever way that runs, and call them the places that
// mma.sync expects: lane l has kRows rows from kRows * (l / 4) on, and of each step's K the 16-byte
// runs l % 4 and l % 4 + 4.
#pragma once

#include <cstdint>

#include "kernels/common/numeric.cuh"
#include "kernels/sm80/mma_direct/spec.h"
#include "layout/mma_fragment.h"
#include "ptx/cp_async.cuh"
#include "ptx/load.cuh"

namespace mygemm::mma_direct {

template <class Element>
struct Operand {
  const Element* data;
  std::int64_t entry_stride;
  int pitch;
  int extent;  ///< M or N.
  bool k_major;
  bool in_vectors;

  static Operand of(const void* data, const layout::Lines& lines, int tile_extent) {
    return {static_cast<const Element*>(data), lines.entry_stride,
            static_cast<int>(lines.pitch),     static_cast<int>(lines.extent()),
            lines.major == layout::Major::k,   loads_vectors(lines, tile_extent)};
  }

  MYGEMM_DEVICE std::int64_t offset(int mn, int k) const {
    return std::int64_t{k_major ? mn : k} * pitch + (k_major ? k : mn);
  }
};

/// With a kWidth of 2, the runs are the pairs that mma.sync itself gives a lane.
template <class Element, int kExtent, layout::Side kSide,
          int kWidth = kVectorBytes / sizeof(Element)>
class Share {
 public:
  static constexpr int kRows = kExtent / 8;
  static constexpr int kSteps = 1;  ///< That one load brings.

  MYGEMM_DEVICE Share(const Operand<Element>& operand, int entry, int first_mn, int first_k,
                      int lane)
      : operand_(operand),
        rows_left_(operand.extent - first_mn - lane / 4 * kRows),
        own_k_(lane % 4 * kWidth),
        next_(operand.data + entry * operand.entry_stride +
              operand.offset(first_mn + lane / 4 * kRows, first_k + own_k_)) {}

  /// Starts to load a step, from which on there are `k_left`. What lies past an edge is zero.
  MYGEMM_DEVICE void load(int k_left) {
    if (operand_.k_major) {
      operand_.in_vectors ? load_runs<true, kWidth>(k_left) : load_runs<true, 1>(k_left);
    } else {
      operand_.in_vectors ? load_runs<false, kRows>(k_left) : load_runs<false, 1>(k_left);
    }
  }

  /// Waits for those loads. It is a step of its own, so that both operands' are under way at once.
  MYGEMM_DEVICE void arrange(int /*step*/ = 0) {
    if (kPerWord == 2 && !operand_.in_vectors) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) words_[i] = pair(words_[2 * i], words_[2 * i + 1], 0);
    }
    if (operand_.k_major) return;
    std::uint32_t by_row[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const int row = i * kPerWord / kDepth;
      const int first = (i * kPerWord % kDepth * kRows + row) / kPerWord;
      by_row[i] =
          kPerWord == 1 ? words_[first] : pair(words_[first], words_[first + kRows / 2], row % 2);
    }
#pragma unroll
    for (int i = 0; i < kWords; ++i) words_[i] = by_row[i];
  }

  /// A register of one fragment, for one of the instructions along a step.
  MYGEMM_DEVICE std::uint32_t word(int fragment, int instruction, int quadrant) const {
    return words_[(2 * fragment + layout::mn_half(kSide, quadrant)) * (kDepth / kPerWord) +
                  2 * instruction + layout::k_half(kSide, quadrant)];
  }

  /// Of the step at hand, from memory again. `row` counts from the lane's first.
  MYGEMM_DEVICE Element element(int row, int k) const {
    return row < rows_left_ ? next_[operand_.offset(row, k - own_k_)] : Element{};
  }

  MYGEMM_DEVICE void advance(int k) { next_ += operand_.offset(0, k); }

 private:
  static constexpr int kDepth = kStepK / 4;
  static constexpr int kPerWord = 4 / sizeof(Element);
  static constexpr int kWords = kRows * kDepth / kPerWord;

  /// Of the lane's kDepth places in a row, from its first.
  static MYGEMM_DEVICE int k_of(int place) { return place / kWidth * 4 * kWidth + place % kWidth; }

  /// The lower halves of two words, or the upper ones.
  static MYGEMM_DEVICE std::uint32_t pair(std::uint32_t first, std::uint32_t second, int half) {
    return __byte_perm(first, second, half == 0 ? 0x5410 : 0x7632);
  }

  /// Leaves the words in the order of memory. A lone 16-bit element takes a whole one.
  template <bool kKMajor, int kRun>
  MYGEMM_DEVICE void load_runs(int k_left) {
    const Element* line = next_;
#pragma unroll
    for (int i = 0; i < kRows * kDepth; i += kRun) {
      const int row = kKMajor ? i / kDepth : i % kRows;
      const int place = kKMajor ? i % kDepth : i / kRows;
      const int k = k_of(place);
      if (i > 0 && (kKMajor ? place : row) == 0) {
        ptx::advance(line, std::int64_t{operand_.pitch} * (kKMajor ? 1 : k - k_of(place - 1)));
      }
      ptx::load_if<kRun * sizeof(Element)>(row < rows_left_ && k < k_left - own_k_,
                                           words_ + (kRun == 1 ? i : i / kPerWord),
                                           line + (kKMajor ? k : row));
    }
  }

  const Operand<Element>& operand_;
  int rows_left_;  ///< From the lane's first to the operand's edge.
  int own_k_;
  const Element* next_;
  std::uint32_t words_[kRows * kDepth];
};

}  // namespace mygemm::mma_direct
