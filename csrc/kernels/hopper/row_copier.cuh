// Moves a warp's 16 staged rows to a D whose rows may start at any address.
//
// A row of the tile goes out as a head up to the first 16-byte boundary of D, whole chunks, and a
// tail. Each patch stores the chunks that end in it, so only the tile's two edges are narrow.
//
// One warp runs this alone on its scheduler, so its time is its instruction count. What is the same
// for every patch is therefore worked out once; and rows eight apart, being misaligned alike and
// swizzled alike, share it.
#pragma once

#include <cstdint>

#include "kernels/common/chunk.cuh"
#include "kernels/hopper/staging.cuh"

namespace mygemm::hopper {

class RowCopier {
 public:
  /// `d` is where the first row's part of the tile starts. `rows` and `cols` of it lie inside D.
  /// The leftmost patch is staged in turn `first_turn`.
  MYGEMM_DEVICE RowCopier(const unsigned char* staging, int first_turn, std::uint16_t* d, int pitch,
                          int rows, int cols, int lane)
      : staging_(staging),
        first_turn_(first_turn),
        lower_distance_(std::int64_t{kHalfRows} * pitch),
        rows_(rows - lane / kLanesPerRow),
        cols_(cols),
        lane_(lane) {
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      std::uint16_t* start =
          d + std::uint64_t{static_cast<unsigned>(row(i))} * static_cast<unsigned>(pitch);
      Pass& pass = passes_[i];
      pass.col = slot() * kChunkElements - skew_bytes(start) / kElementBytes;
      pass.d = start + pass.col;
      pass.low = staged_offset(row(i), pass.col & -kChunkElements);
      pass.high = staged_offset(row(i), slot() * kChunkElements);
    }
  }

  /// Call while patch 0 is staged.
  MYGEMM_DEVICE void store_heads() const {
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      store_element(i, slot(), slot() < smaller(passes_[i].col & (kChunkElements - 1), cols_));
    }
  }

  /// Call while that patch and the one before it are staged.
  MYGEMM_DEVICE void store_chunks(int patch) const {
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      const Pass& pass = passes_[i];
      const int col = patch * kStoreColumns + pass.col;
      const int skip = (pass.col & (kChunkElements - 1)) * kElementBytes;
      const unsigned char* low = staging_ + after_turns(pass.low, first_turn_ + patch);
      const unsigned char* high = staging_ + after_turns(pass.high, first_turn_ + patch);
      store_pair(
          i, pass.d + patch * kStoreColumns,
          (patch > 0 || col >= 0) && col + kChunkElements <= cols_,
          shifted_chunk(load_chunk(low), load_chunk(high), skip),
          shifted_chunk(load_chunk(low + kLowerBytes), load_chunk(high + kLowerBytes), skip));
    }
  }

  /// Call while the last patch and the one before it are staged.
  MYGEMM_DEVICE void store_tails() const {
#pragma unroll
    for (int i = 0; i < kPasses; ++i) {
      const int col = cols_ - ((cols_ - passes_[i].col) & (kChunkElements - 1)) + slot();
      store_element(i, col, col >= 0 && col < cols_);
    }
  }

 private:
  static constexpr int kHalfRows = kWarpRows / 2;
  static constexpr int kPasses = kHalfRows / kRowsPerPass;
  static constexpr int kLowerBytes = kPatchBytes / 2;

  /// This lane's chunk of one row, in patch 0.
  struct Pass {
    std::uint16_t* d;
    int col;  ///< Of its first element; negative if that is left of the tile.
    int low;  ///< The two staged chunks that it straddles.
    int high;
  };

  MYGEMM_DEVICE int row(int pass) const { return pass * kRowsPerPass + lane_ / kLanesPerRow; }
  MYGEMM_DEVICE int slot() const { return lane_ % kLanesPerRow; }

  /// Loads are unconditional, to be in flight together; what is not wanted is not stored.
  template <class Value>
  MYGEMM_DEVICE void store_pair(int pass, std::uint16_t* d, bool wanted, const Value& upper,
                                const Value& lower) const {
    if (wanted && pass * kRowsPerPass < rows_) *reinterpret_cast<Value*>(d) = upper;
    if (wanted && pass * kRowsPerPass + kHalfRows < rows_) {
      *reinterpret_cast<Value*>(d + lower_distance_) = lower;
    }
  }

  MYGEMM_DEVICE void store_element(int pass, int col, bool wanted) const {
    const unsigned char* upper = staging_ + after_turns(staged_offset(row(pass), col), first_turn_);
    store_pair(pass, passes_[pass].d + (col - passes_[pass].col), wanted,
               *reinterpret_cast<const std::uint16_t*>(upper),
               *reinterpret_cast<const std::uint16_t*>(upper + kLowerBytes));
  }

  const unsigned char* staging_;
  int first_turn_;
  std::int64_t lower_distance_;
  int rows_;  ///< From this lane's first row on.
  int cols_;
  int lane_;
  Pass passes_[kPasses];
};

}  // namespace mygemm::hopper
