// What a functor is given: some of one thread's outputs of a patch.
#pragma once

#include <cstdint>

#include "kernels/hopper/store/extras.cuh"
#include "kernels/hopper/store/output.cuh"

namespace mygemm::hopper {

/// The thread's kCount outputs from its column `first_col` on. Unless kAddend is `any`, it is known
/// to hold, C to be 16-bit, and that there is no activation. Unless kScalesColumns, they are known
/// to share their scale.
template <class Output, Addend kAddend, bool kScalesColumns, int kCount>
struct Fragment {
  using Result = typename Output::Result;
  using Results = Vector<Result, kCount>;
  static constexpr bool kIsGrouped = Output::Tile::kIsGrouped;

  const Output& output;
  const Inputs<Output>& inputs;
  Extras<Output>& extras;
  int block;
  int patch;
  int first_col;
  Vector<typename Output::Tile::Sum, kCount> sums[Output::Functor::kProducts];

  MYGEMM_DEVICE Activation activation() const {
    return kAddend == Addend::any && !Output::Tile::kDecodes ? output.epilogue.activation
                                                             : Activation::none;
  }
  MYGEMM_DEVICE bool has_c() const { return addend() != Addend::none; }

  MYGEMM_DEVICE Results c() const {
    const int format = kAddend == Addend::any ? output.epilogue.c_format : 0;
    return Output::Stored::visit(format, [&](auto type) {
      using Value = decltype(type);
      if (addend() == Addend::by_column) return bias_of_columns<Value>();
      if (addend() == Addend::by_row) {
        const auto bits = inputs.bias_bits(block);
        return fill<Result>([&](int half, int) { return widen<Result, Value>(bits[half]); });
      }
      return load_c<Value>();
    });
  }

  MYGEMM_DEVICE Vector<float, kCount> scales() const {
    if (Output::Tile::kHasBlockScales) return fill<float>([](int, int) { return 1.0F; });
    const Vector<float, 2> of_rows = inputs.row_values(block);
    const Vector<float, 2> of_cols = inputs.col_scales(kScalesColumns ? patch : 0);
    float of_col[2];
    return fill<float>([&](int half, int col) {
      if (half == 0)
        of_col[col % 2] = kScalesColumns ? from_owner(of_cols[col % 2], col) : of_cols[0];
      return of_rows[half] * of_col[col % 2];
    });
  }

  MYGEMM_DEVICE Results factor(int index) const {
    return extras.template factor<kCount>(index, first_col / 2);
  }
  MYGEMM_DEVICE void keep(int index, const Results& values) const {
    extras.keep(index, first_col / 2, values);
  }

  MYGEMM_DEVICE RowPair row_values() const { return inputs.row_values(block); }
  MYGEMM_DEVICE Results spread(const RowPair& pair) const {
    return fill<Result>([&](int half, int) { return pair[half]; });
  }

  MYGEMM_DEVICE Results masked(const Results& values, float filler) const {
    // All count from the lane's first column.
    const int origin = patch * kPatchCols + output.lane % 4 * 2;
    const int cols = output.cols() - origin;
    const auto targets =
        each([&](int target) { return target - output.job.col - origin; }, inputs.targets(block));
    const auto is_near = [](int col) {
      return Output::Tile::kHasTargets && col >= 0 && col < kPatchCols;
    };
    if ((patch + 1) * kPatchCols <= output.cols() && !is_near(targets[0]) && !is_near(targets[1]))
      return values;
    int i = 0;
    return fill<Result>([&](int half, int col) {
      const bool is_target = Output::Tile::kHasTargets && col == targets[half];
      const float value = values[i++];
      return col >= cols || is_target ? filler : value;
    });
  }

  MYGEMM_DEVICE RowPair row_maxima(const Results& values) const {
    static_assert(kCount == Output::kPatchCount);
    const auto most = [](float x, float y) { return ::fmaxf(x, y); };
    return across_quad(along_rows(values, most), most);
  }

  MYGEMM_DEVICE void report(int index, const RowPair& pair) const { extras.report(index, pair); }
  MYGEMM_DEVICE void report_sum(int index, const Results& values) const {
    extras.add(index, first_col / 2 + kCount == Output::kPatchCount,
               along_rows(values, [](float x, float y) { return x + y; }));
  }

 private:
  MYGEMM_DEVICE Addend addend() const { return kAddend == Addend::any ? output.addend() : kAddend; }

  /// `value(half, col)`, where `col` counts from the lane's first column of the patch.
  template <class Value, class Function>
  MYGEMM_DEVICE Vector<Value, kCount> fill(Function value) const {
    Vector<Value, kCount> values;
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = value(i / 2 % 2, first_col + i / 4 * 8 + i % 2);
    return values;
  }

  template <class Value>
  MYGEMM_DEVICE Value from_owner(Value kept, int col) const {
    return __shfl_sync(kAllLanes, kept, col / 2 + output.lane % 4);
  }

  /// Of the thread's own values.
  template <class Combine>
  static MYGEMM_DEVICE RowPair along_rows(const Results& values, Combine combine) {
    RowPair rows{{combine(values[0], values[1]), combine(values[2], values[3])}};
#pragma unroll
    for (int i = 4; i < kCount; i += 2)
      rows[i / 2 % 2] = combine(rows[i / 2 % 2], combine(values[i], values[i + 1]));
    return rows;
  }

  template <class Value>
  MYGEMM_DEVICE Results bias_of_columns() const {
    const auto kept = inputs.bias_bits(patch);
    std::uint32_t bits[2];
    return fill<Result>([&](int half, int col) {
      if (half == 0 && sizeof(Value) == 4) {
        bits[col % 2] = from_owner(kept[col % 2], col);
      } else if (half == 0 && col % 2 == 0) {
        bits[0] = from_owner(kept[0] | kept[1] << 16, col);
        bits[1] = bits[0] >> 16;
      }
      return widen<Result, Value>(bits[col % 2]);
    });
  }

  /// Each thread loads the values that it needs itself. For 16-bit ones that uses half of each
  /// sector, but L1 has the other half for the next load, and nothing waits for another thread.
  template <class Value>
  MYGEMM_DEVICE Results load_c() const {
    const auto& e = output.epilogue;
    const int own_col = patch * kPatchCols + output.lane % 4 * 2;
    const auto start = [&](int half) {
      return static_cast<const Value*>(e.c) + e.c_strides.offset(output.job.entry,
                                                                 output.clamped_row(block, half),
                                                                 output.job.col + own_col);
    };
    const Value* const rows[] = {start(0), start(1)};
    std::uint32_t pair = 0;
    return fill<Result>([&](int half, int col) {
      if constexpr (kAddend == Addend::in_pairs) {
        if (col % 2 == 0) pair = *reinterpret_cast<const std::uint32_t*>(rows[half] + col);
        return widen<Result, Value>(pair >> col % 2 * 16);
      } else {
        return convert<Result>(col < output.cols() - own_col ? rows[half][col * e.c_strides.col]
                                                             : Value{});
      }
    });
  }
};

}  // namespace mygemm::hopper
