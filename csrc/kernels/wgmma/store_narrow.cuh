// The epilogue for a row-major 16-bit D: finish and round in registers, then move bytes.
#pragma once

#include <cstdint>
#include <cuda/ptx>
#include <type_traits>

#include "kernels/common/chunk.cuh"
#include "kernels/wgmma/row_copier.cuh"
#include "kernels/wgmma/staging.cuh"
#include "kernels/wgmma/warp_output.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/stmatrix.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::wgmma {

template <class Config>
struct NarrowStore {
  using Element = typename Config::Element;
  using Output = WarpOutput<Config>;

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
  struct Patch {
    unsigned char* buffer;
    int row;    ///< In D.
    int index;  ///< Across the tile.

    MYGEMM_DEVICE int tile_col() const { return index * kStoreColumns; }
  };

  MYGEMM_DEVICE void run(const typename Config::Sums& sums, bool aligned, bool has_c) const {
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) {
      if (output.rows_from(output.row(i)) <= 0 || output.cols() <= 0) break;
      const int first_turn = i * Output::kPatchesAcross;
      const RowCopier copier = row_copier(output.row(i), first_turn);
#pragma unroll
      for (int j = 0; j < Output::kPatchesAcross; ++j) {
        if (j > 0 && j * kStoreColumns >= output.cols()) break;
        const Patch patch{output.staging + after_turns(0, first_turn + j), output.row(i), j};
        // A new tile, or a row block after one that skipped patches, may not be the buffer's turn.
        if (aligned) wait_until_drained(j == 0 && (i == 0 || output.cols() < Config::kTileN));
        __syncwarp();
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
          __syncwarp();
          if (!aligned && j == 0) copier.store_heads();
          copier.store_chunks(j);
        }
        // Every patch counts as a group, so that "all but the last" always means this buffer.
        if (aligned && output.lane == 0) cuda::ptx::cp_async_bulk_commit_group();
      }
      if (!aligned) copier.store_tails();
    }
  }

  MYGEMM_DEVICE RowCopier row_copier(int row, int first_turn) const {
    const Epilogue<Element>& e = output.epilogue();
    std::uint16_t* d = static_cast<std::uint16_t*>(e.d) +
                       e.d_strides.offset(output.job.output_entry, row, output.job.col);
    return {output.staging,        first_turn,    d,          e.d_strides.row,
            output.rows_from(row), output.cols(), output.lane};
  }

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
  }

  /// Copies the patch of C, or of a bias repeated down the rows, to where the results will go.
  MYGEMM_DEVICE void stage_c(const Patch& patch) const {
    const Epilogue<Element>& e = output.epilogue();
    const int lane =
        ptx::fresh_lane();  // Keeps one patch's addresses from being saved for the next.
    const Element* c =
        static_cast<const Element*>(e.c) +
        e.c_strides.offset(output.job.entry, patch.row, output.job.col + patch.tile_col());
    const int last_row = output.rows_from(patch.row) - 1;
    const int cols = smaller(output.cols() - patch.tile_col(), kStoreColumns);
    if (output.arguments.setup.c_in_vectors && cols % kChunkElements == 0) {
      const int col = lane % kLanesPerRow * kChunkElements;
      if (col < cols) {
        Chunk chunks[kWarpRows / kRowsPerPass];
#pragma unroll
        for (int pass = 0; pass < kWarpRows / kRowsPerPass; ++pass) {
          const int row = smaller(pass * kRowsPerPass + lane / kLanesPerRow, last_row);
          chunks[pass] = load_chunk(c + row * e.c_strides.row + col);
        }
#pragma unroll
        for (int pass = 0; pass < kWarpRows / kRowsPerPass; ++pass) {
          const int row = pass * kRowsPerPass + lane / kLanesPerRow;
          store_chunk(patch.buffer + staged_offset(row, col), chunks[pass]);
        }
      }
    } else {
#pragma unroll 1
      for (int i = lane; i < kWarpRows * kStoreColumns; i += kWarpSize) {
        const int row = i / kStoreColumns;
        const int col = i % kStoreColumns;
        *reinterpret_cast<Element*>(patch.buffer + staged_offset(row, col)) =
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
          patch.buffer + staged_offset(output.lane % kWarpRows, col + output.lane / kWarpRows * 8);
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
};

}  // namespace mygemm::wgmma
