// The epilogue for a row-major 16-bit D: finish and round in registers, then move bytes.
#pragma once

#include <cstdint>
#include <cuda/ptx>
#include <type_traits>

#include "kernels/common/chunk.cuh"
#include "kernels/wgmma/warp_output.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/stmatrix.cuh"

namespace mygemm::wgmma {

/// The warp's staging memory holds two swizzled patches, used in turn: one is filled while the
/// other drains.
template <class Config>
struct NarrowStore {
  using Element = typename Config::Element;
  using Output = WarpOutput<Config>;
  static constexpr int kPatchBytes = kWarpRows * kStoreColumns * sizeof(Element);
  static_assert(2 * kPatchBytes == kStagingBytes);

  const Output& output;

  /// The common case has a copy of its own: short, straight code that the instruction cache can
  /// prefetch. That matters most to small products, which run it once.
  MYGEMM_DEVICE void run(const typename Config::Sums& sums) const {
    const bool aligned = output.arguments.setup.route == Route::tensor_store;
    const bool has_c = output.epilogue().c != nullptr;
    if (aligned && !has_c) {
      run(sums, true, false);
    } else {
      run(sums, aligned, has_c);
    }
  }

 private:
  MYGEMM_DEVICE void run(const typename Config::Sums& sums, bool aligned, bool has_c) const {
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) {
#pragma unroll
      for (int j = 0; j < Output::kPatchesAcross; ++j) {
        if (output.rows_from(output.row(i)) <= 0 || j * kStoreColumns >= output.cols()) break;
        const int count = i * Output::kPatchesAcross + j;
        const Patch patch{output.staging + count % 2 * kPatchBytes,
                          output.staging + (count + 1) % 2 * kPatchBytes, output.row(i), j};
        // Only the last tile across can skip patches, and so use one buffer twice running.
        wait_until_drained(count == 0 || (j == 0 && output.cols() < Config::kTileN));
        if (has_c) {
          stage_c(patch);
          stage_results<true>(patch, sums[i]);
        } else {
          stage_results<false>(patch, sums[i]);
        }
        // The tensor map's box is a full patch wide, and would spill into the next tile.
        if (aligned && Output::width(j) == kStoreColumns) {
          store_by_engine(patch);
        } else {
          store_by_warp(patch);
        }
        // Every patch counts as a group, so that "all but the last" always means this buffer.
        if (output.lane == 0) cuda::ptx::cp_async_bulk_commit_group();
      }
    }
  }

  static constexpr int kChunkElements = kVectorBytes / sizeof(Element);
  /// To move a patch in 16-byte chunks, eight lanes take a row, and the warp four rows a pass.
  static constexpr int kLanesPerRow = kStoreColumns / kChunkElements;
  static constexpr int kRowsPerPass = kWarpSize / kLanesPerRow;
  static constexpr int kHalfRows = kWarpRows / 2;

  struct Patch {
    unsigned char* buffer;
    const unsigned char* left_buffer;  ///< Still holds the patch to the left, if there is one.
    int row;                           ///< In D.
    int index;                         ///< Across the tile.

    MYGEMM_DEVICE int tile_col() const { return index * kStoreColumns; }

    /// Where column `col` of the patch lies. Negative columns reach into the patch to the left.
    MYGEMM_DEVICE const unsigned char* at(int patch_row, int col) const {
      return (col < 0 ? left_buffer : buffer) + offset(patch_row, col & (kStoreColumns - 1));
    }

    static MYGEMM_DEVICE int offset(int patch_row, unsigned col) {
      return layout::swizzled_128(patch_row, col / kChunkElements) +
             col % kChunkElements * sizeof(Element);
    }
  };

  using Pair = std::conditional_t<std::is_same_v<Element, __half>, __half2, __nv_bfloat162>;

  static MYGEMM_DEVICE std::uint32_t round_pair(float first, float second) {
    Pair pair;
    if constexpr (std::is_same_v<Element, __half>) {
      pair = __floats2half2_rn(first, second);
    } else {
      pair = __floats2bfloat162_rn(first, second);
    }
    return reinterpret_cast<const std::uint32_t&>(pair);
  }

  /// Lane 0 issues the engine's stores, so it alone can tell when they have read their buffer.
  MYGEMM_DEVICE void wait_until_drained(bool both_buffers) const {
    if (output.lane == 0) {
      if (both_buffers) {
        cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<0>{});
      } else {
        cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<1>{});
      }
    }
    __syncwarp();
  }

  /// Copies the patch of C, or of a bias repeated down the rows, to where the results will go.
  MYGEMM_DEVICE void stage_c(const Patch& patch) const {
    const Epilogue<Element>& e = output.epilogue();
    const Element* c =
        static_cast<const Element*>(e.c) +
        e.c_strides.offset(output.job.entry, patch.row, output.job.col + patch.tile_col());
    const int last_row = output.rows_from(patch.row) - 1;
    const int cols = smaller(output.cols() - patch.tile_col(), kStoreColumns);
    if (output.arguments.setup.c_in_vectors && cols % kChunkElements == 0) {
      const int col = output.lane % kLanesPerRow * kChunkElements;
      if (col < cols) {
        Chunk chunks[kWarpRows / kRowsPerPass];
#pragma unroll
        for (int pass = 0; pass < kWarpRows / kRowsPerPass; ++pass) {
          const int row = smaller(pass * kRowsPerPass + output.lane / kLanesPerRow, last_row);
          chunks[pass] = load_chunk(c + row * e.c_strides.row + col);
        }
#pragma unroll
        for (int pass = 0; pass < kWarpRows / kRowsPerPass; ++pass) {
          const int row = pass * kRowsPerPass + output.lane / kLanesPerRow;
          store_chunk(patch.buffer + Patch::offset(row, col), chunks[pass]);
        }
      }
    } else {
#pragma unroll 2
      for (int i = output.lane; i < kWarpRows * kStoreColumns; i += kWarpSize) {
        const int row = i / kStoreColumns;
        const int col = i % kStoreColumns;
        *reinterpret_cast<Element*>(patch.buffer + Patch::offset(row, col)) =
            c[e.c_strides.offset(0, smaller(row, last_row), smaller(col, cols - 1))];
      }
    }
    __syncwarp();
  }

  template <bool kHasC>
  MYGEMM_DEVICE void stage_results(const Patch& patch,
                                   const float (&sums)[Config::kTileN / 2]) const {
    const Epilogue<Element>& e = output.epilogue();
#pragma unroll
    for (int col = 0; col < kStoreColumns; col += 16) {
      if (col >= Output::width(patch.index)) break;
      // Four 8 x 8 matrices, in the accumulators' order: upper left, lower left, upper right, lower
      // right. Each lane names one of their 32 rows.
      unsigned char* row =
          patch.buffer + Patch::offset(output.lane % kWarpRows, col + output.lane / kWarpRows * 8);
      std::uint32_t pairs[4];
      if constexpr (kHasC) ptx::ldmatrix(pairs, row);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float first = e.scale(sums[(patch.tile_col() + col) / 2 + 2 * i]);
        float second = e.scale(sums[(patch.tile_col() + col) / 2 + 2 * i + 1]);
        if constexpr (kHasC) {
          const Pair c = reinterpret_cast<const Pair&>(pairs[i]);
          first = e.add_c(first, convert<float>(c.x));
          second = e.add_c(second, convert<float>(c.y));
        }
        pairs[i] = round_pair(first, second);
      }
      ptx::stmatrix(row, pairs);
    }
  }

  MYGEMM_DEVICE void store_by_engine(const Patch& patch) const {
    // The engine reads through the asynchronous proxy; every writer must fence before it starts.
    cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
    __syncwarp();
    if (output.lane == 0) {
      const std::int32_t origin[] = {output.job.col + patch.tile_col(), patch.row,
                                     output.job.output_entry};
      cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_global, cuda::ptx::space_shared,
                                      &output.arguments.setup.map_d, origin, patch.buffer);
    }
  }

  /// A row of the tile goes out as a head up to the first 16-byte boundary of D, whole chunks, and
  /// a tail. Each patch stores the chunks that end in it, so only the tile's two edges are narrow.
  MYGEMM_DEVICE void store_by_warp(const Patch& patch) const {
    __syncwarp();
    const Epilogue<Element>& e = output.epilogue();
    const int row = output.lane / kLanesPerRow;
    Element* d = static_cast<Element*>(e.d) +
                 e.d_strides.offset(output.job.output_entry, patch.row + row,
                                    output.job.col + patch.tile_col());
#pragma unroll
    for (int pass = 0; pass < kHalfRows / kRowsPerPass; ++pass) {
      store_two_rows(patch, row + pass * kRowsPerPass, d + pass * kRowsPerPass * e.d_strides.row);
    }
  }

  /// Rows eight apart are misaligned alike and swizzled alike, so they share all the arithmetic.
  /// Loads are unconditional, to be in flight together; what is not wanted is not stored.
  MYGEMM_DEVICE void store_two_rows(const Patch& patch, int row, Element* d) const {
    const int slot = output.lane % kLanesPerRow;
    const int cols = smaller(output.cols() - patch.tile_col(), kStoreColumns);
    const int rows = output.rows_from(patch.row);
    const auto store_both = [&](int col, bool wanted, const auto& load) {
      const auto upper = load(0);
      const auto lower = load(Patch::offset(kHalfRows, 0));
      using Value = std::remove_const_t<decltype(upper)>;
      Element* d_lower = d + kHalfRows * output.epilogue().d_strides.row;
      if (wanted && row < rows) *reinterpret_cast<Value*>(d + col) = upper;
      if (wanted && row + kHalfRows < rows) *reinterpret_cast<Value*>(d_lower + col) = lower;
    };
    const auto store_element = [&](int col, bool wanted) {
      store_both(col, wanted, [&](int down) {
        return *reinterpret_cast<const Element*>(patch.at(row, col) + down);
      });
    };

    // The chunks of D start at patch columns -skew, 8 - skew, and so on.
    const auto skew =
        static_cast<int>(reinterpret_cast<std::uintptr_t>(d) % kVectorBytes / sizeof(Element));
    const int first = slot * kChunkElements - skew;
    const int aligned = first & -kChunkElements;
    store_both(first, (first >= 0 || patch.index > 0) && first + kChunkElements <= cols,
               [&](int down) {
                 return shifted_chunk(load_chunk(patch.at(row, aligned) + down),
                                      load_chunk(patch.at(row, slot * kChunkElements) + down),
                                      (first - aligned) * sizeof(Element));
               });
    if (patch.index == 0) store_element(slot, slot < smaller(-skew & (kChunkElements - 1), cols));
    if (patch.tile_col() + kStoreColumns >= output.cols()) {
      const int col = ((cols + skew) & -kChunkElements) - skew + slot;
      store_element(col, col < cols && (col >= 0 || patch.index > 0));
    }
  }
};

}  // namespace mygemm::wgmma
