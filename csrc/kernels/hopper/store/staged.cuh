// The ways out for 16-bit results. Stored from registers, a warp would write 16 bytes to each of
// eight rows. So they pass through the warp's staging memory, two swizzled patches that are used in
// turn: one is filled while the other drains.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "kernels/common/chunk.cuh"
#include "kernels/hopper/store/output.cuh"
#include "kernels/hopper/store/unstaged.cuh"
#include "ptx/stmatrix.cuh"
#include "ptx/tma.cuh"

namespace mygemm::hopper {

inline constexpr int kElementBytes = 2;
inline constexpr int kChunkElements = kVectorBytes / kElementBytes;
inline constexpr int kPatchBytes = kWarpRows * kPatchCols * kElementBytes;
static_assert(2 * kPatchBytes == kStagingBytes);

/// Bytes from the start of the staging memory to an element of patch 0. Columns -64 to -1 and 64 to
/// 127 are in the other patch, so a row of a tile can be followed from one patch into the next.
MYGEMM_DEVICE int staged_offset(int row, int col) {
  const auto wrapped = static_cast<unsigned>(col) % (2 * kPatchCols);
  return static_cast<int>(wrapped / kPatchCols * kPatchBytes +
                          layout::swizzled_128(row, wrapped % kPatchCols / kChunkElements) +
                          wrapped % kChunkElements * kElementBytes);
}

/// The same element of the patch that is `count` turns later.
MYGEMM_DEVICE int after_turns(int offset, int count) {
  return offset ^ ((count & 1) * kPatchBytes);
}

/// Lane 0 issues TMA's stores, so it alone can tell when they have read their buffer.
MYGEMM_DEVICE void wait_until_drained(int lane, bool both_buffers) {
  if (lane != 0) return;
  if (both_buffers) {
    cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<0>{});
  } else {
    cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<1>{});
  }
}

/// Moves a warp's 16 staged rows to a D whose rows may start at any address.
///
/// A row of the tile goes out as a head up to the first 16-byte boundary of D, whole chunks, and a
/// tail. Each patch stores the chunks that end in it, so only the tile's two edges are narrow.
///
/// One warp runs this alone on its scheduler, so its time is its instruction count. What is the
/// same for every patch is therefore worked out once; and rows eight apart, being misaligned alike
/// and swizzled alike, share it.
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
      const int col = patch * kPatchCols + pass.col;
      const int skip = (pass.col & (kChunkElements - 1)) * kElementBytes;
      const unsigned char* low = staging_ + after_turns(pass.low, first_turn_ + patch);
      const unsigned char* high = staging_ + after_turns(pass.high, first_turn_ + patch);
      store_pair(
          i, pass.d + patch * kPatchCols, (patch > 0 || col >= 0) && col + kChunkElements <= cols_,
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
  /// Eight lanes take a row, and the warp four rows a pass.
  static constexpr int kLanesPerRow = kPatchCols / kChunkElements;
  static constexpr int kRowsPerPass = kWarpSize / kLanesPerRow;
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

/// Writes one tile's patches. A patch comes as rounded pairs, in the order of the sums.
template <class Output>
class StagedWriter {
 public:
  using Pairs = Vector<std::uint32_t, Output::kPatchCount / 2>;

  MYGEMM_DEVICE explicit StagedWriter(const Output& output) : output_(output) {}

  /// For the rest of a row block, of which `patch` is the next to be written.
  MYGEMM_DEVICE RowCopier copier(int block, int patch) const {
    const int row = output_.warp_row(block);
    // A fresh lane keeps one row block's addresses from being saved for the next.
    return {staging(),
            turn_ - patch,
            start(row, output_.job.col),
            static_cast<int>(output_.epilogue.d_strides.row),
            output_.rows_from(row),
            output_.cols(),
            ptx::fresh_lane()};
  }

  /// To D, or through another of the maps.
  MYGEMM_DEVICE void write_aligned_rows(const Pairs& pairs, int block, int patch, int map = 0) {
    // The tensor map's box is a full patch wide, and would spill into the next tile.
    if (Output::Tile::kOutputCols % kPatchCols != 0 && Output::width(patch) < kPatchCols) {
      return write_narrow_rows(output_, pairs, block, patch);
    }
    wait_for_buffer();
    stage_rows(pairs, patch);
    show_to_tma();
    __syncwarp();
    store_box(output_.job.col + patch * kPatchCols, output_.warp_row(block), true, map);
  }

  /// Two patches of 8-bit results take the room of one. `pair(i)` is that of sums 2i and 2i + 1.
  template <class Pair>
  MYGEMM_DEVICE void write_bytes(Pair pair) {
    const int lane = output_.lane;
    wait_for_buffer();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Output::kPatchCount; ++i) {
      *reinterpret_cast<std::uint16_t*>(
          buffer() + staged_offset(lane / 4 + i % 2 * 8, i / 2 * 4 + lane % 4)) = pair(i);
    }
    show_to_tma();
    __syncwarp();
    store_box(output_.job.col, output_.warp_row(0), true);
  }

  /// The caller stores the copier's tails after the row block's last patch.
  MYGEMM_DEVICE void copy_rows(const Pairs& pairs, int patch, const RowCopier& copier) {
    stage_rows(pairs, patch);
    __syncwarp();
    if (patch == 0) copier.store_heads();
    copier.store_chunks(patch);
    ++turn_;
  }

  /// A warp's 16 rows are only 32 bytes of each column, so the whole warpgroup calls this. Of 64
  /// rows by 64 columns, warp w stages and stores the 16 columns from 16 * w on: 16 lines of 128
  /// bytes, just as a row-major patch is.
  MYGEMM_DEVICE void write_columns(const Pairs& pairs, int block, int patch, bool are_aligned) {
    const int member = output_.warp % 4;
    const int lane = output_.lane;
    // Transposed, the four matrices of a 16 x 16 block are the upper left, upper right, lower left
    // and lower right ones. This is the line that the lane names, in warp 0's staging memory.
    unsigned char* line = buffer() - member * kStagingBytes +
                          staged_offset(lane / 16 * 8 + lane % 8, member * kWarpRows + (lane & 8));
    wait_for_buffer();
    wait_for_warpgroup();
    for_each_square(pairs, patch, [&](int owner, const std::uint32_t(&matrices)[4]) {
      ptx::stmatrix_transposed(line + owner * kStagingBytes, matrices);
    });
    show_to_tma();
    wait_for_warpgroup();
    const int row = output_.block_row(block);
    const int col = patch * kPatchCols + member * kWarpRows;
    if (are_aligned) return store_box(row, output_.job.col + col, col < output_.cols());
    const RowCopier copier(staging(), turn_++, start(row, output_.job.col + col),
                           static_cast<int>(output_.epilogue.d_strides.col), output_.cols() - col,
                           smaller(output_.rows_from(row), kInstructionRows), ptx::fresh_lane());
    copier.store_heads();
    copier.store_chunks(0);
    copier.store_tails();
  }

 private:
  MYGEMM_DEVICE std::uint16_t* start(int row, int col) const {
    const auto& e = output_.epilogue;
    return static_cast<std::uint16_t*>(e.d) +
           e.d_strides.offset(output_.job.output_entry, row, col);
  }
  MYGEMM_DEVICE unsigned char* staging() const { return output_.shared.staging(output_.warp); }
  MYGEMM_DEVICE unsigned char* buffer() const { return staging() + after_turns(0, turn_); }

  /// A new tile may not find it its buffer's turn.
  MYGEMM_DEVICE void wait_for_buffer() const { wait_until_drained(output_.lane, turn_ == 0); }

  MYGEMM_DEVICE void wait_for_warpgroup() const {
    ptx::barrier_sync(kStoreBarrier + output_.warp / 4, kWarpgroupSize);
  }

  /// TMA reads through the asynchronous proxy. Every writer must call this before the barrier that
  /// lets the store start.
  static MYGEMM_DEVICE void show_to_tma() { cuda::ptx::fence_proxy_async(cuda::ptx::space_shared); }

  /// Each 16 columns are four 8 x 8 matrices: upper left, lower left, upper right, lower right.
  template <class Visitor>
  static MYGEMM_DEVICE void for_each_square(const Pairs& pairs, int patch, Visitor visit) {
#pragma unroll
    for (int i = 0; i < Output::kPatchCount / 8; ++i) {
      const std::uint32_t matrices[] = {pairs[4 * i], pairs[4 * i + 1], pairs[4 * i + 2],
                                        pairs[4 * i + 3]};
      if (Output::Tile::kOutputCols % kPatchCols == 0 || 16 * i < Output::width(patch))
        visit(i, matrices);
    }
  }

  MYGEMM_DEVICE void stage_rows(const Pairs& pairs, int patch) const {
    const int lane = output_.lane;
    __syncwarp();  // The buffer's last readers have finished.
    for_each_square(pairs, patch, [&](int i, const std::uint32_t(&matrices)[4]) {
      // Each lane names one of the four matrices' 32 rows.
      ptx::stmatrix(buffer() + staged_offset(lane % kWarpRows, 16 * i + lane / kWarpRows * 8),
                    matrices);
    });
  }

  /// Ends the turn. The origin is in D's own order: along a line of memory, and then the line.
  /// Every patch counts as a group, stored or not, so that "all but the last" always includes the
  /// buffer whose turn is next.
  MYGEMM_DEVICE void store_box(int along_line, int line, bool wanted, int map = 0) {
    if (output_.lane == 0) {
      if (wanted) {
        const bool is_ragged = Output::Tile::kIsGrouped && output_.setup.d_is_ragged;
        ptx::store_box(output_.maps_d[map],
                       is_ragged ? ptx::BoxOrigin::ragged(along_line, line, output_.job.row_end)
                                 : ptx::BoxOrigin{along_line, line, output_.job.output_entry},
                       buffer(),
                       output_.setup.d_outgrows_l2 ? ptx::Reuse::once : ptx::Reuse::often);
      }
      cuda::ptx::cp_async_bulk_commit_group();
    }
    ++turn_;
  }

  const Output& output_;
  int turn_ = 0;
};

}  // namespace mygemm::hopper
