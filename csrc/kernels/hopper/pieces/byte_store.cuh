// The epilogue for 8-bit operands: int32 sums as they are, or scaled results. A warp finishes its
// 16 rows a patch of 64 columns at a time.
#pragma once

#include <cstdint>

#include "kernels/hopper/pieces/config.cuh"
#include "kernels/hopper/pieces/word_writer.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/row_copier.cuh"
#include "kernels/hopper/staging.cuh"
#include "kernels/scaled/epilogue.cuh"
#include "ptx/stmatrix.cuh"
#include "ptx/tma.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

template <class Config>
class ByteStore {
 public:
  /// Made before the main loop, which then hides the time that the first factors take to arrive.
  MYGEMM_DEVICE ByteStore(const Block<Config>& block, const Job& job, int warp)
      : block_(block), job_(job), warp_(warp) {
    const int lane = ptx::fresh_lane();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      row_factors_[half] = epilogue().of_rows[smaller(row(half, lane), m() - 1)];
    }
    first_columns_ = load_columns(0, lane);
  }

  MYGEMM_DEVICE void run(const typename Config::Sums& sums) const {
    if (first_row() >= m() || cols() <= 0) return;
    const int lane = ptx::fresh_lane();
    if constexpr (kIsInteger) {
      if (epilogue().d_dtype == DType::i32) return store_integers(sums, lane);
    }
    if constexpr (Config::kVariant.has_staging()) {
      if (epilogue().d_dtype != DType::f32) return store_staged(sums, lane);
    }
    for_each_patch(sums, lane, [&](int index, const Patch<float>& results) {
      epilogue().d_dtype == DType::f32 ? write_rows(index, results, lane)
                                       : write_pairs(index, results, lane);
    });
  }

  /// Called when the block has no more jobs. TMA may still be reading staging memory.
  static MYGEMM_DEVICE void close() { wait_until_drained(ptx::fresh_lane(), true); }

 private:
  using Sum = typename Config::Sum;
  static constexpr bool kIsInteger = Config::kScheme == split_fp32::Scheme::int8;
  static constexpr int kWidth = smaller(Config::kTileN, kStoreColumns);
  static constexpr int kPatches = Config::kTileN / kWidth;
  static constexpr int kCount = kWidth / 2;
  template <class T>
  using Patch = T[kCount];

  /// Lane l holds what columns 2l and 2l + 1 of a patch need, and passes it to their owners.
  struct Columns {
    float factors[2];
    float biases[2];
  };

  MYGEMM_DEVICE const scaled::Epilogue& epilogue() const { return block_.arguments.epilogue; }
  MYGEMM_DEVICE const ByteOutput& output() const { return block_.arguments.output; }
  MYGEMM_DEVICE int m() const { return static_cast<int>(epilogue().m); }
  MYGEMM_DEVICE int n() const { return static_cast<int>(epilogue().n); }
  MYGEMM_DEVICE int cols() const { return smaller(n() - job_.col, Config::kTileN); }
  MYGEMM_DEVICE int first_row() const { return job_.row + warp_ * kWarpRows; }
  MYGEMM_DEVICE int first_col(int patch) const { return job_.col + patch * kWidth; }
  MYGEMM_DEVICE int row(int half, int lane) const { return first_row() + lane / 4 + 8 * half; }

  MYGEMM_DEVICE Columns load_columns(int patch, int lane) const {
    Columns columns;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int col = smaller(first_col(patch) + 2 * lane + i, n() - 1);
      columns.factors[i] = epilogue().of_cols[col];
      columns.biases[i] = epilogue().read_c(0, col);
    }
    return columns;
  }

  /// Calls `convert(i, sum)` on each of a patch's sums. Integers are copied first, or the compiler
  /// would turn all the tile's into floats ahead of the loop, and run out of registers.
  template <class T, class Convert>
  static MYGEMM_DEVICE void take(const typename Config::Sums& sums, int index, Patch<T>& patch,
                                 Convert convert) {
    const auto convert_all = [&](const Sum* first) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) patch[i] = convert(i, first[i]);
    };
    Patch<Sum> copies;
    as_constant<kPatches>(index, [&](auto constant) {
      const Sum* first = sums + decltype(constant)::value * kCount;
      if constexpr (kIsInteger) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) copies[i] = first[i];
      } else {
        convert_all(first);
      }
    });
    if constexpr (kIsInteger) convert_all(copies);
  }

  MYGEMM_DEVICE void store_integers(const typename Config::Sums& sums, int lane) const {
#pragma unroll 1
    for (int index = 0; index * kWidth < cols(); ++index) {
      Patch<Sum> results;
      take(sums, index, results, [&](int, Sum sum) { return output().alpha * sum; });
      write_rows(index, results, lane);
    }
  }

  static MYGEMM_DEVICE float as_float(Sum sum) {
    return static_cast<float>(
        static_cast<std::conditional_t<kIsInteger, std::int32_t, float>>(sum));
  }

  /// Calls `write(index, results)` for the patches that lie in D.
  template <class Write>
  MYGEMM_DEVICE void for_each_patch(const typename Config::Sums& sums, int lane,
                                    Write write) const {
    using scaled::Epilogue;
    const bool columns_differ = epilogue().of_cols.by_line || epilogue().c != nullptr;
    Columns columns = first_columns_;
#pragma unroll 1
    for (int index = 0; index * kWidth < cols(); ++index) {
      Patch<float> results;
      if (columns_differ) {
        const Columns next = kPatches > 1 ? load_columns(index + 1, lane) : columns;
        take(sums, index, results, [](int, Sum sum) { return as_float(sum); });
        finish(results, columns, lane);
        columns = next;
      } else {
        take(sums, index, results, [&](int i, Sum sum) {
          return Epilogue::finish(as_float(sum), row_factors_[i / 2 % 2], columns.factors[0], 0);
        });
      }
      write(index, results);
    }
  }

  MYGEMM_DEVICE void finish(Patch<float>& results, const Columns& columns, int lane) const {
#pragma unroll
    for (int j = 0; j < kWidth / 8; ++j) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float factor = __shfl_sync(0xFFFFFFFF, columns.factors[i], 4 * j + lane % 4);
        const float bias = __shfl_sync(0xFFFFFFFF, columns.biases[i], 4 * j + lane % 4);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          float& result = results[4 * j + 2 * half + i];
          result = scaled::Epilogue::finish(result, row_factors_[half], factor, bias);
        }
      }
    }
  }

  template <class Word>
  MYGEMM_DEVICE void write_rows(int index, const Patch<Word>& results, int lane) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Vector<Word, kCount / 2> words;
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) words[i] = results[i / 2 * 4 + 2 * half + i % 2];
      Word* start = static_cast<Word*>(epilogue().d) + first_col(index) +
                    epilogue().d_strides.offset(job_.output_entry, row(half, lane), 0);
      write_words(start, row(half, lane) < m() ? n() - first_col(index) : 0, words, lane,
                  output().words);
    }
  }

  /// The narrowest tile has few 16-bit results, which go out as they lie.
  MYGEMM_DEVICE void write_pairs(int index, const Patch<float>& results, int lane) const {
    if constexpr (!Config::kVariant.has_staging()) {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        const int at_row = row(i / 2 % 2, lane);
        const int col = first_col(index) + i / 4 * 8 + lane % 4 * 2;
        if (at_row < m() && col < n()) {
          epilogue().write(0, at_row, col, Vector<float, 2>{{results[i], results[i + 1]}});
        }
      }
    }
  }

  /// 16-bit results take the ways that store_narrow.cuh describes.
  MYGEMM_DEVICE void store_staged(const typename Config::Sums& sums, int lane) const {
    unsigned char* staging = block_.pipeline.shared.staging[warp_];
    const Strides& strides = epilogue().d_strides;
    auto* d = static_cast<std::uint16_t*>(epilogue().d) + first_row() * strides.row + job_.col;
    const RowCopier copier(staging, 0, d, static_cast<int>(strides.row), m() - first_row(), cols(),
                           lane);
    const bool by_tma = output().by_tma;
    for_each_patch(sums, lane, [&](int index, const Patch<float>& results) {
      unsigned char* buffer = staging + after_turns(0, index);
      if (by_tma) wait_until_drained(lane, /*both_buffers=*/index == 0);
      __syncwarp();
      epilogue().d_dtype == DType::f16 ? stage<__half>(buffer, results, lane)
                                       : stage<__nv_bfloat16>(buffer, results, lane);
      if (by_tma) show_to_copy_engine();
      __syncwarp();
      if (by_tma) {
        if (lane == 0) {
          ptx::store_box(output().map_d, {first_col(index), first_row(), 0}, buffer,
                         output().outgrows_l2 ? ptx::Reuse::once : ptx::Reuse::often);
        }
        count_patch(lane);
      } else {
        if (index == 0) copier.store_heads();
        copier.store_chunks(index);
      }
    });
    if (!by_tma) copier.store_tails();
  }

  template <class Element>
  static MYGEMM_DEVICE void stage(unsigned char* buffer, const Patch<float>& results, int lane) {
#pragma unroll
    for (int col = 0; col < kWidth; col += 16) {
      std::uint32_t pairs[4];
      round_block<Element>(pairs, results, col);
      ptx::stmatrix(buffer + staged_offset(lane % kWarpRows, col + lane / kWarpRows * 8), pairs);
    }
  }

  const Block<Config>& block_;
  const Job& job_;
  int warp_;
  float row_factors_[2];
  Columns first_columns_;
};

}  // namespace mygemm::hopper
