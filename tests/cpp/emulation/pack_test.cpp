#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "buffer.h"
#include "kernels/launch.h"
#include "kernels/prepare/pack/spec.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

/// An operand of numbered elements, and just enough memory for its packed form.
class Operand {
 public:
  Operand(std::int64_t rows, std::int64_t cols, Placement placement)
      : rows_(rows),
        cols_(cols),
        source_(DType::f16, kBatch, rows, cols, placement),
        lines_(layout::lines_of(source_.matrix(), kBatch, rows, cols)) {
    for (std::int64_t i = 0; i < kBatch * rows * cols; ++i) {
      source_.at<std::uint16_t>(i / cols / rows, i / cols % rows, i % cols) =
          static_cast<std::uint16_t>(i + 1);
    }
    const layout::Lines packed = pack::packed_lines(lines_);
    packed_.resize(packed.entries * packed.count * packed.pitch);
  }

  pack::Copy copy() { return {source_.data(), lines_, packed_.data()}; }

  void expect_packed() const {
    const Matrix packed = pack::packed_matrix(DType::f16, lines_);
    EXPECT_TRUE(layout::lines_of(packed, kBatch, rows_, cols_).vectorizable());
    for (std::int64_t i = 0; i < kBatch * rows_ * cols_; ++i) {
      const std::int64_t entry = i / cols_ / rows_;
      const std::int64_t row = i / cols_ % rows_;
      const std::int64_t col = i % cols_;
      ASSERT_EQ(packed_.at(packed.strides.offset(entry, row, col)),
                source_.at<std::uint16_t>(entry, row, col))
          << "(" << entry << ", " << row << ", " << col << ") of " << rows_ << " x " << cols_
          << " with strides " << source_.matrix().strides.row << ','
          << source_.matrix().strides.col;
    }
  }

 private:
  static constexpr std::int64_t kBatch = 2;

  std::int64_t rows_;
  std::int64_t cols_;
  Buffer source_;
  layout::Lines lines_;
  std::vector<std::uint16_t> packed_;
};

TEST(Pack, CopiesEveryPlacementAndReadsNothingBeyondIt) {
  const int sizes[][2] = {{1, 1}, {1, 9}, {3, 70}, {70, 3}, {67, 131}};
  for (const auto& [rows, cols] : sizes) {
    for (const Order order : kOrders) {
      for (const Spacing spacing : kSpacings) {
        Operand operand(rows, cols, {order, spacing});
        pack::launch(operand.copy(), {}, {device(), nullptr});
        operand.expect_packed();
      }
    }
  }
}

TEST(Pack, CopiesBothOperandsOrTheSecondAlone) {
  Operand a(70, 65, {Order::row_major, Spacing::strided});
  Operand b(130, 65, {Order::col_major, Spacing::odd_pitch});
  Operand alone(9, 65, {Order::row_major, Spacing::shifted});
  pack::launch(a.copy(), b.copy(), {device(), nullptr});
  pack::launch({}, alone.copy(), {device(), nullptr});
  for (const Operand* operand : {&a, &b, &alone}) operand->expect_packed();
}

}  // namespace
}  // namespace mygemm::emulation
