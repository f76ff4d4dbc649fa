// A C that repeats down the rows or along them. A warp's part of it is so small that it is loaded
// before the main loop, which hides the wait, and kept in a few registers.
#pragma once

#include <cstdint>

#include "kernels/hopper/warp_output.cuh"
#include "ptx/dependent_launch.cuh"

namespace mygemm::hopper {

template <class Config>
class Bias {
 public:
  using Element = typename Config::Element;
  using Pair = Vector<Element, 2>;

  /// Places past an edge repeat the last value. Their results are never stored.
  MYGEMM_DEVICE explicit Bias(const WarpOutput<Config>& output) {
    const Addend addend = output.arguments.setup.addend;
    if (addend != Addend::by_column && addend != Addend::by_row) return;
    ptx::wait_for_previous_kernel();
    const Epilogue<Element>& e = output.epilogue();
    const bool by_column = addend == Addend::by_column;
    const auto* c = static_cast<const std::uint16_t*>(e.c) + output.job.entry * e.c_strides.batch;
    const std::int64_t stride = by_column ? e.c_strides.col : e.c_strides.row;
    const int last = static_cast<int>(by_column ? e.n : e.m) - 1;
    const int first =
        by_column ? output.job.col + 2 * output.lane : output.row(0) + output.lane / 4;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values_[i][0] = c[smaller(first + 64 * i, last) * stride];
      values_[i][1] = c[smaller(first + 64 * i + (by_column ? 1 : 8), last) * stride];
    }
  }

  /// The lane's pair of the eight columns from `col` on. The whole warp must ask together.
  MYGEMM_DEVICE Pair of_columns(int col, int lane) const {
    const std::uint32_t word = values_[col / 64][0] | values_[col / 64][1] << 16;
    const std::uint32_t taken = __shfl_sync(0xFFFFFFFF, word, col % 64 / 2 + lane % 4);
    return reinterpret_cast<const Pair&>(taken);
  }

  /// Twice the value of the lane's upper or lower row in a row block.
  MYGEMM_DEVICE Pair of_row(int row_block, int half) const {
    const std::uint32_t word = values_[row_block][half] * 0x10001;
    return reinterpret_cast<const Pair&>(word);
  }

 private:
  static_assert(kInstructionRows == 64 && kStoreColumns == 64);
  static constexpr int kCount = larger(WarpOutput<Config>::kPatchesAcross, Config::kRowBlocks);

  /// A register each, since joining two would wait for their loads.
  std::uint32_t values_[kCount][2] = {};
};

}  // namespace mygemm::hopper
