// Takes a warp's sums through the functor and on to D, a patch at a time.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/common/block_scales.cuh"
#include "kernels/hopper/store/fragment.cuh"
#include "kernels/hopper/store/output.cuh"
#include "kernels/hopper/store/staged.cuh"
#include "kernels/hopper/store/unstaged.cuh"

namespace mygemm::hopper {

template <class Output, bool kMirrors>
class Store {
 public:
  using Tile = typename Output::Tile;
  using Sums = typename Tile::Sums;

  MYGEMM_DEVICE Store(const Output& output, const Inputs<Output>& inputs)
      : output_(output), inputs_(inputs), staged_(output) {}

  MYGEMM_DEVICE void run(Sums& sums) {
    if constexpr (Tile::kQuantizes) return run_quantized(sums);
    const Setup& setup = output_.setup;
    constexpr bool kCanUnroll =
        Tile::kHasStaging && Tile::kMath != Math::int8 && kMayBePlain && !kMirrors;
    const bool pairs_fit = output_.addend() != Addend::in_pairs || output_.cols() == Tile::kN;
    // In this order the compiler puts the unrolled way straight after the main loop.
    if (!kCanUnroll || !setup.is_simple || !pairs_fit) return run_rolled(sums);
    if constexpr (kCanUnroll) run_unrolled(sums);
  }

 private:
  using Result = typename Output::Result;
  using Pairs = typename StagedWriter<Output>::Pairs;
  static constexpr int kProducts = Output::Functor::kProducts;
  static constexpr bool kMayBePlain = kProducts == 1 && !Tile::kIsFused;
  static constexpr int kAcross = Output::kPatchesAcross;
  static constexpr int kCount = Output::kPatchCount;
  /// A thread's sums for each product of a row block.
  static constexpr int kSums = Tile::kOutputCols / 2;
  using Results = Vector<Result, kCount>;

  /// Index i of a patch. The narrow last one repeats its last sum, which is not stored again.
  static MYGEMM_DEVICE constexpr int index_of(int patch, int i) {
    return smaller(patch * kCount + i, kSums - 1);
  }

  /// The results of one patch, whose sums lie where those of patch `place` of `sums` belong.
  template <Addend kAddend, bool kScalesColumns = kAddend == Addend::any>
  MYGEMM_DEVICE Results finish(const typename Tile::Sum (&sums)[Tile::kN / 2], int place, int block,
                               int patch) {
    // The largest tiles have few registers to spare. A maximum takes the whole patch.
    constexpr bool kIsTight = Tile::kRowBlocks * Tile::kN > 256 || Tile::kRealigns ||
                              Tile::kReadsFactors || kAddend == Addend::in_pairs;
    constexpr int kGroup = kCount == 32 && kIsTight && !Tile::kHasTargets ? 8 : kCount;
    Extras<Output> extras(output_, staged_, block, patch);
    Results results;
#pragma unroll
    for (int first = 0; first < kCount; first += kGroup) {
      if (kAddend == Addend::in_pairs && place * kCount + first >= kSums) break;
      Fragment<Output, kAddend, kScalesColumns, kGroup> fragment{output_, inputs_,   extras, block,
                                                                 patch,   2 * first, {}};
#pragma unroll
      for (int i = 0; i < kProducts * kGroup; ++i) {
        fragment.sums[i / kGroup][i % kGroup] =
            sums[i / kGroup * kSums + index_of(place, first + i % kGroup)];
      }
      const auto group = output_.epilogue(fragment);
#pragma unroll
      for (int i = 0; i < kGroup; ++i) results[first + i] = group[i];
    }
    return results;
  }

  template <class Value>
  static MYGEMM_DEVICE Pairs round(const Results& results) {
    Pairs pairs;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i)
      pairs[i] = round_pair<Value>(results[2 * i], results[2 * i + 1]);
    return pairs;
  }

  /// The usual 16-bit products have code to themselves: short and straight, so that the instruction
  /// cache can prefetch it. That matters most to small products, which run it once.
  MYGEMM_DEVICE void run_unrolled(Sums& sums) {
    const Addend addend = output_.addend();
    if (Tile::kMath == Math::fp8 && (Tile::kIsGrouped || output_.epilogue.col_scales.is_vector)) {
      finish_in_place<Addend::none, Tile::kMath == Math::fp8>(sums);
    } else if (Tile::kIsGrouped || __builtin_expect(addend == Addend::none, 1)) {
      finish_in_place<Addend::none>(sums);
    } else if (addend == Addend::by_column) {
      finish_in_place<Addend::by_column>(sums);
    } else if (addend == Addend::by_row) {
      finish_in_place<Addend::by_row>(sums);
    } else {
      if (output_.setup.prefetches_c_late) output_.prefetch_c();
      finish_in_place<Addend::in_pairs>(sums);
    }
    const Route route = output_.setup.route;
    if (!Tile::kDecodes && route == Route::tma_rows) return write_unrolled<Route::tma_rows>(sums);
    if (Tile::kIsGrouped || Tile::kDecodes || route == Route::tma_columns)
      return write_unrolled<Route::tma_columns>(sums);
    write_unrolled<Route::copied_rows>(sums);
  }

  template <Addend kAddend, bool kScalesColumns = false>
  MYGEMM_DEVICE void finish_in_place(Sums& sums) {
#pragma unroll
    for (int block = 0; block < Tile::kRowBlocks; ++block) {
#pragma unroll
      for (int patch = 0; patch < kAcross; ++patch) {
        const Results results = finish<kAddend, kScalesColumns>(sums[block], patch, block, patch);
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          if (patch * kCount + i < kSums) sums[block][patch * kCount + i] = results[i];
        }
      }
    }
  }

  template <Route kRoute>
  MYGEMM_DEVICE void write_unrolled(const Sums& finished) {
#pragma unroll
    for (int block = 0; block < Tile::kRowBlocks; ++block) {
      const int row =
          kRoute == Route::tma_columns ? output_.block_row(block) : output_.warp_row(block);
      if (output_.rows_from(row) <= 0 || output_.cols() <= 0) break;
      [[maybe_unused]] const RowCopier copier = staged_.copier(block, 0);
#pragma unroll
      for (int patch = 0; patch < kAcross; ++patch) {
        if (patch > 0 && patch * kPatchCols >= output_.cols()) break;
        Results results;
#pragma unroll
        for (int i = 0; i < kCount; ++i) results[i] = finished[block][index_of(patch, i)];
        const Pairs pairs = round<typename Output::Stored::Narrowest>(results);
        if constexpr (kRoute == Route::tma_rows) staged_.write_aligned_rows(pairs, block, patch);
        if constexpr (kRoute == Route::tma_columns)
          staged_.write_columns(pairs, block, patch, /*are_aligned=*/true);
        if constexpr (kRoute == Route::copied_rows) staged_.copy_rows(pairs, patch, copier);
      }
      if constexpr (kRoute == Route::copied_rows) copier.store_tails();
    }
  }

  /// All patches share one copy of the code: unrolled, an activation would run at the pace at which
  /// instructions can be fetched. Its arithmetic also fills the waits for TMA. Registers cannot be
  /// indexed, so each patch in turn moves to the place of the first.
  MYGEMM_DEVICE void run_rolled(Sums& sums) {
    if (output_.setup.prefetches_c_late) output_.prefetch_c();
    const auto& e = output_.epilogue;
    const bool is_plain =
        kMayBePlain && e.is_plain() && !(e.kReadsScales && e.col_scales.is_vector);
#pragma unroll 1
    for (int index = 0; index < Tile::kRowBlocks * kAcross; move_to_front(sums, ++index)) {
      const int block = index / kAcross;
      const int patch = index % kAcross;
      const int row = output_.block_row(block);
      if (output_.rows_from(row) <= 0) break;
      if (patch * kPatchCols >= output_.cols() ||
          (kMirrors && output_.job.col + patch * kPatchCols > row))
        continue;
      const Results results = is_plain ? finish<Addend::none>(sums[0], 0, block, patch)
                                       : finish<Addend::any>(sums[0], 0, block, patch);
      if (e.wide_d() || Output::Stored::kAllWide) {
        write_words(results, block, patch);
      } else if constexpr (!Output::Stored::kAllWide) {
        write_pairs(
            Output::Stored::visit(
                e.d_format,
                [&](auto type) {
                  return round<std::conditional_t<sizeof(type) == 2, decltype(type),
                                                  typename Output::Stored::Narrowest>>(results);
                }),
            block, patch);
      }
    }
  }

  /// A row of the tile is one block of scales, which four lanes share.
  MYGEMM_DEVICE void run_quantized(const Sums& sums) {
    static_assert(Tile::kRowBlocks == 1 && Tile::kOutputCols == kScaleBlock);
    if (output_.rows_from(output_.warp_row(0)) <= 0 || output_.cols() <= 0) return;
    Results results[kAcross];
    Vector<Peak, 2> peaks = {};
#pragma unroll
    for (int patch = 0; patch < kAcross; ++patch) {
      results[patch] = finish<Addend::any>(sums[0], patch, 0, patch);
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        peaks[i / 2 % 2] = larger(peaks[i / 2 % 2], peak_of(results[patch][i]));
    }
    peaks = across_quad(peaks, [](Peak x, Peak y) { return larger(x, y); });
    const Quantizer rows[] = {Quantizer(peaks[0]), Quantizer(peaks[1])};
    staged_.write_bytes([&](int pair) {
      const Results& patch = results[2 * pair / kCount];
      return rows[pair % 2](patch[2 * pair % kCount], patch[2 * pair % kCount + 1]);
    });
    const auto& e = output_.epilogue;
    const int row = output_.row(0, output_.lane % 2);
    if (output_.lane % 4 < 2 && output_.rows_from(row) > 0) {
      e.scales[output_.job.col / kScaleBlock * e.m + row] =
          output_.lane % 2 == 0 ? rows[0].scale() : rows[1].scale();
    }
  }

  template <int kIndex = 1>
  static MYGEMM_DEVICE void move_to_front([[maybe_unused]] Sums& sums, [[maybe_unused]] int index) {
    if constexpr (kIndex < Tile::kRowBlocks * kAcross) {
      if (index != kIndex && kIndex + 1 < Tile::kRowBlocks * kAcross)
        return move_to_front<kIndex + 1>(sums, index);
#pragma unroll
      for (int i = 0; i < kProducts * kCount; ++i) {
        const int product = i / kCount * kSums;
        sums[0][product + i % kCount] =
            sums[kIndex / kAcross][product + index_of(kIndex % kAcross, i % kCount)];
      }
    }
  }

  /// A mirrored patch is a row block's 64 x 64 that lie wholly below the diagonal, or on it.
  MYGEMM_DEVICE bool is_on_diagonal(int block, int patch) const {
    return kMirrors && output_.job.col + patch * kPatchCols == output_.block_row(block);
  }

  /// Scatters the patch unless it `is_written` already, and then its mirror image.
  template <class Values>
  MYGEMM_DEVICE void scatter_rest(const Values& values, int block, int patch,
                                  bool is_written) const {
    const Strides& strides = output_.epilogue.d_strides;
#pragma unroll 1
    for (int side = is_written ? 1 : 0; side < (kMirrors ? 2 : 1); ++side) {
      scatter<kMirrors>(output_, side == 0 ? strides : strides.transposed(), values, block, patch);
    }
  }

  MYGEMM_DEVICE void write_words(const Results& results, int block, int patch) const {
    const Route route = is_on_diagonal(block, patch) ? Route::scatter : output_.setup.route;
    if (route == Route::word_rows) write_word_rows(output_, results, block, patch);
    if (Tile::kFeedsA && route == Route::column_pairs)
      write_column_pairs(output_, results, block, patch);
    scatter_rest(results, block, patch, route != Route::scatter);
  }

  MYGEMM_DEVICE void write_pairs(const Pairs& pairs, int block, int patch) {
    if (Tile::kIsFused) return staged_.write_aligned_rows(pairs, block, patch);
    const Route route = is_on_diagonal(block, patch) ? Route::scatter : output_.setup.route;
    if (!Tile::kHasStaging || route == Route::scatter) {
      Vector<std::uint16_t, kCount> halves;
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        halves[i] = static_cast<std::uint16_t>(pairs[i / 2] >> i % 2 * 16);
      scatter_rest(halves, block, patch, /*is_written=*/false);
    } else if (!kMirrors && !Tile::kDecodes && route == Route::copied_rows) {
      const RowCopier copier = staged_.copier(block, patch);
      staged_.copy_rows(pairs, patch, copier);
      if ((patch + 1) * kPatchCols >= output_.cols()) copier.store_tails();
    } else {
      // Through the same tensor map, each of these writes the mirror image of the other.
      if (kMirrors || (!Tile::kDecodes && route == Route::tma_rows))
        staged_.write_aligned_rows(pairs, block, patch);
      if (kMirrors || route != Route::tma_rows) {
        staged_.write_columns(pairs, block, patch, kMirrors || route == Route::tma_columns);
      }
    }
  }

  const Output& output_;
  const Inputs<Output>& inputs_;
  StagedWriter<Output> staged_;
};

}  // namespace mygemm::hopper
