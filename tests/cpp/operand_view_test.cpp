#include "kernels/common/operand_view.h"

#include <gtest/gtest.h>

#include <cstdint>

namespace mygemm {
namespace {

TEST(OperandView, AddressesEveryElementAsTheMatrixDoes) {
  const Strides layouts[] = {{512, 32, 1}, {512, 1, 32}, {0, 64, 2}, {7, 3, 50}, {9, 0, 1}, {}};
  for (const Strides& strides : layouts) {
    for (int ones = 0; ones < 8; ++ones) {
      const std::int64_t batch = (ones & 1) != 0 ? 1 : 2;
      const std::int64_t extent = (ones & 2) != 0 ? 1 : 5;
      const std::int64_t k = (ones & 4) != 0 ? 1 : 7;
      const OperandView view =
          OperandView::of(layout::lines_of({DType::f16, strides}, batch, extent, k));
      EXPECT_EQ(view.extent, extent);
      for (std::int64_t i = 0; i < batch * extent * k; ++i) {
        EXPECT_EQ(view.offset(i / k / extent, i / k % extent, i % k),
                  strides.offset(i / k / extent, i / k % extent, i % k));
      }
    }
  }
}

TEST(OperandView, RunsLieAlongTheUnitStride) {
  for (const bool k_major : {false, true}) {
    const Strides strides = k_major ? Strides{0, 32, 1} : Strides{0, 1, 32};
    for (const std::int64_t k : {0, 30}) {
      const OperandView view = OperandView::of(layout::lines_of({DType::f16, strides}, 1, 16, k));
      EXPECT_EQ(view.k_major, k_major);
      EXPECT_EQ(view.k_major ? view.k_stride : view.mn_stride, 1);
      EXPECT_EQ(view.extent, 16);
    }
  }
}

}  // namespace
}  // namespace mygemm
