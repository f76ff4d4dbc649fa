// Turns a warp's sums into results where they are, in registers, for the routes that round them
// there. It gives the bits of Epilogue::store.
#pragma once

#include <cstdint>

#include "kernels/hopper/bias.cuh"
#include "kernels/hopper/warp_output.cuh"
#include "ptx/warpgroup.cuh"

namespace mygemm::hopper {

template <class Config>
struct Finisher {
  using Element = typename Config::Element;
  static constexpr int kSums = Config::kTileN / 2;

  const WarpOutput<Config>& output;
  const Bias<Config>& bias;

  /// `activation` is the product's, or none if it is left for later.
  MYGEMM_DEVICE void run(typename Config::Sums& sums, Activation activation) const {
    const Epilogue<Element>& e = output.epilogue();
#pragma unroll
    for (auto& row_block : sums) {
#pragma unroll
      for (float& sum : row_block) sum = e.scale(sum);
    }
    if (__builtin_expect(e.only_scales(), 1)) return;
    const Addend addend = output.arguments.setup.addend;
    const bool in_pairs = addend == Addend::in_pairs && output.cols() == Config::kTileN;
    const bool has_odd_c = !in_pairs && (addend == Addend::in_pairs || addend == Addend::any);
#pragma unroll
    for (int i = 0; i < Config::kRowBlocks; ++i) {
      if (output.rows_from(output.row(i)) <= 0 || output.cols() <= 0) break;
      if (addend == Addend::by_column) {
        Pair pair{};
        add_c(sums[i], [&](int half, int col) {
          if (half == 0) pair = bias.of_columns(col, output.lane);
          return pair;
        });
      } else if (addend == Addend::by_row) {
        add_c(sums[i], [&](int half, int) { return bias.of_row(i, half); });
      } else if (in_pairs) {
        const Rows rows = rows_of_c(output.row(i));
        add_c(sums[i], [&](int half, int col) { return load_pair(rows.c[half] + col); });
      }
      if (has_odd_c || activation != Activation::none) {
        finish_in_turns(sums[i], rows_of_c(output.row(i)), has_odd_c, activation);
      }
    }
  }

 private:
  using Pair = Vector<Element, 2>;

  /// Each thread loads the values of C that it needs itself. That uses half of each sector, but L1
  /// has the other half for the next load, and nothing waits for another thread.
  struct Rows {
    const Element* c[2];  ///< At the thread's first column.
    int cols;             ///< From there to the edge.
  };

  /// As one word, which the compiler does not take apart into two loads.
  static MYGEMM_DEVICE Pair load_pair(const Element* address) {
    const std::uint32_t word = *reinterpret_cast<const std::uint32_t*>(address);
    return reinterpret_cast<const Pair&>(word);
  }

  /// A row past the edge repeats the last one. Its results are never stored.
  MYGEMM_DEVICE Rows rows_of_c(int first_row) const {
    const Epilogue<Element>& e = output.epilogue();
    const int lane = ptx::fresh_lane();
    const int col = lane % 4 * 2;
    const auto start = [&](int row) {
      return static_cast<const Element*>(e.c) +
             e.c_strides.offset(output.job.entry, smaller(row, static_cast<int>(e.m) - 1),
                                output.job.col + col);
    };
    return {{start(first_row + lane / 4), start(first_row + lane / 4 + 8)}, output.cols() - col};
  }

  /// `load(half, col)` gives the pair that lies `col` columns after the first of that row.
  template <int kCount, class Load>
  MYGEMM_DEVICE void add_c(float (&sums)[kCount], Load load) const {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const Vector<float, 2> c = convert_each<float>(load(i / 2 % 2, i / 4 * 8));
      sums[i] = output.epilogue().add_c(sums[i], c[0]);
      sums[i + 1] = output.epilogue().add_c(sums[i + 1], c[1]);
    }
  }

  /// Unrolled, this would be most of the kernel's code. Registers cannot be indexed, so instead the
  /// sums pass by one copy of it: each group leaves at the front and rejoins at the back.
  MYGEMM_DEVICE void finish_in_turns(float (&sums)[kSums], const Rows& rows, bool reads_c,
                                     Activation activation) const {
    constexpr int kGroup = kSums % 16 == 0 ? 16 : 8;
    const Epilogue<Element>& e = output.epilogue();
#pragma unroll 1
    for (int first_col = 0; first_col < Config::kTileN; first_col += 2 * kGroup) {
      float group[kGroup];
#pragma unroll
      for (int i = 0; i < kGroup; ++i) group[i] = sums[i];
      if (reads_c && first_col < rows.cols) {
        const auto load = [&](int half, int col) {
          return col < rows.cols ? rows.c[half][col * e.c_strides.col] : Element{};
        };
        add_c(group, [&](int half, int col) {
          return Pair{{load(half, first_col + col), load(half, first_col + col + 1)}};
        });
      }
      if (activation != Activation::none) activate(activation, group);
#pragma unroll
      for (int i = 0; i < kSums; ++i) {
        sums[i] = i + kGroup < kSums ? sums[i + kGroup] : group[i + kGroup - kSums];
      }
    }
  }
};

}  // namespace mygemm::hopper
