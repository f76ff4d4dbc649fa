#include <cuda_fp8.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "core/math.h"
#include "kernels/common/numeric.cuh"
#include "kernels/launch.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

/// Memory of exactly the size that an Fp8Copy of one matrix may write.
struct Quantized {
  int lines;
  int length;
  Scale scale;
  int side = scale == Scale::square_blocks ? kScaleBlock : 1;
  int pitch = round_up(length, kVectorBytes);
  std::vector<std::uint8_t> bytes = std::vector<std::uint8_t>(std::size_t{1} * lines * pitch);
  std::vector<float> scales = std::vector<float>(
      std::size_t{1} * ceil_div(lines, side) * ceil_div(length, kScaleBlock), -1.0F);

  Fp8Copy copy() {
    return {bytes.data(), {0, pitch, 1}, scale, scales.data(), {0, 1, ceil_div(lines, side)}};
  }
  int block_of(int line, int k) const {
    return k / kScaleBlock * ceil_div(lines, side) + line / side;
  }
  float restored(int line, int k) const {
    return static_cast<float>(__nv_cvt_fp8_to_halfraw(bytes[line * pitch + k], __NV_E4M3)) *
           scales[block_of(line, k)];
  }

  /// `value(line, k)` is finite.
  template <class Value>
  void expect_to_hold(Value value) const {
    std::vector<float> peaks(scales.size());
    for (int i = 0; i < lines * length; ++i) {
      float& peak = peaks[block_of(i / length, i % length)];
      peak = std::max(peak, std::abs(value(i / length, i % length)));
    }
    for (std::size_t i = 0; i < peaks.size(); ++i)
      ASSERT_EQ(scales[i], std::max(peaks[i] * (1.0F / 448), 0x1p-126F)) << "block " << i;
    for (int i = 0; i < lines * length; ++i) {
      const float exact = value(i / length, i % length);
      const float half_step =
          std::max(std::abs(exact) / 16, scales[block_of(i / length, i % length)] / 1024);
      ASSERT_NEAR(restored(i / length, i % length), exact, 1.0001F * half_step) << "value " << i;
    }
  }
};

template <class Element>
std::vector<Element> random_values(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Element> values(count);
  for (Element& value : values) {
    const auto size = static_cast<float>(random() % 255) - 127;
    value = Element(std::ldexp(size, -static_cast<int>(random() % 12)));
  }
  return values;
}

template <class Element>
void check_copies(DType dtype, int m, int n, Strides strides, Scale of_rows, Scale of_columns) {
  const auto source =
      random_values<Element>(static_cast<int>(strides.offset(0, m - 1, n - 1)) + 1, 1);
  std::vector<std::int32_t> gather(m);
  for (int row = 0; row < m; ++row) gather[row] = row * row % m;
  const bool gathers = of_rows != of_columns;
  Quantized rows{m, n, of_rows};
  Quantized columns{n, m, of_columns};
  passes::launch(QuantizeStep{dtype,
                              1,
                              m,
                              n,
                              source.data(),
                              strides,
                              gathers ? gather.data() : nullptr,
                              {{rows.copy(), columns.copy()}}},
                 {device(), nullptr});
  const auto value = [&](int row, int col) {
    return static_cast<float>(source[strides.offset(0, gathers ? gather[row] : row, col)]);
  };
  rows.expect_to_hold(value);
  columns.expect_to_hold([&](int col, int row) { return value(row, col); });
}

TEST(Quantize, BothCopiesFollowTheirDefinition) {
  constexpr Scale kLines = Scale::line_blocks;
  constexpr Scale kSquares = Scale::square_blocks;
  check_copies<__nv_bfloat16>(DType::bf16, 141, 203, {0, 208, 1}, kLines, kLines);
  check_copies<__nv_bfloat16>(DType::bf16, 259, 136, {0, 136, 1}, kLines, kSquares);
  check_copies<__half>(DType::f16, 130, 9, {0, 1, 131}, kSquares, kSquares);
  check_copies<float>(DType::f32, 17, 131, {0, 136, 1}, kSquares, kSquares);
}

TEST(Quantize, ANaNOrAnInfSpoilsItsBlockAndNoOther) {
  constexpr int kLength = 2 * kScaleBlock;
  std::vector<float> source(std::size_t{3} * kLength, 7);
  source[5] = NAN;
  source[2 * kLength - 1] = -INFINITY;
  std::fill_n(source.end() - kLength, kScaleBlock, 0.0F);
  Quantized rows{3, kLength, Scale::line_blocks};
  passes::launch(
      QuantizeStep{
          DType::f32, 1, 3, kLength, source.data(), {0, kLength, 1}, nullptr, {{rows.copy(), {}}}},
      {device(), nullptr});
  for (int i = 0; i < 3 * kLength; ++i) {
    const float restored = rows.restored(i / kLength, i % kLength);
    if (i / kScaleBlock == 0 || i / kScaleBlock == 3) {
      ASSERT_TRUE(std::isnan(restored)) << i;
    } else {
      ASSERT_FLOAT_EQ(restored, source[i]) << i;
    }
  }
}

TEST(Quantize, TheGatesBackwardPassQuantisesWhatItWouldHaveStored) {
  constexpr int kRows = 133;
  constexpr int kWidth = 144;
  const auto factors = random_values<__nv_bfloat16>(kRows * 2 * kWidth, 2);
  const auto grads = random_values<__nv_bfloat16>(kRows * kWidth, 3);
  auto grad_factors = factors;
  auto hidden = grads;
  const Gate gate{};
  passes::launch(GateBackwardStep{{gate, DType::bf16, kRows, kWidth, factors.data(), hidden.data()},
                                  grads.data(),
                                  {},
                                  nullptr,
                                  nullptr,
                                  grad_factors.data(),
                                  nullptr},
                 {device(), nullptr});

  std::vector<Quantized> rows(2, {kRows, kWidth, Scale::line_blocks});
  std::vector<Quantized> columns(2, {kWidth, kRows, Scale::line_blocks});
  Quantized of_hidden{kWidth, kRows, Scale::square_blocks};
  passes::launch(QuantizeGateStep{gate.activation,
                                  DType::bf16,
                                  kRows,
                                  kWidth,
                                  factors.data(),
                                  grads.data(),
                                  {{rows[0].copy(), columns[0].copy()},
                                   {rows[1].copy(), columns[1].copy()},
                                   {{}, of_hidden.copy()}}},
                 {device(), nullptr});
  for (int part = 0; part < 2; ++part) {
    const auto value = [&](int row, int col) {
      return static_cast<float>(grad_factors[(2 * row + part) * kWidth + col]);
    };
    rows[part].expect_to_hold(value);
    columns[part].expect_to_hold([&](int col, int row) { return value(row, col); });
  }
  of_hidden.expect_to_hold(
      [&](int col, int row) { return static_cast<float>(hidden[row * kWidth + col]); });
}

}  // namespace
}  // namespace mygemm::emulation
