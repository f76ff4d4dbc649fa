#include <gtest/gtest.h>

#include <iterator>

#include "kernels/launch.h"
#include "kernels/sm80/mma_outer/spec.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

class MmaOuter : public testing::TestWithParam<int> {
 protected:
  const mma_outer::Variant& variant_ = mma_outer::kVariants[GetParam()];

  static Product product_of(DType dtype, int m, int n, int k) {
    Product product;
    product.dtype = dtype;
    product.m = m;
    product.n = n;
    product.k = k;
    product.schedule.variant = GetParam();
    return product;
  }
};

TEST_P(MmaOuter, CoversEveryEdge) {
  expect_exact(mma_outer::launch, product_of(DType::bf16, 19, 259, variant_.depth));
  expect_exact(mma_outer::launch, product_of(DType::f16, 1, 1, 0));
  Product batch = product_of(DType::f16, 9, 35, variant_.depth - 1);
  batch.batch = 2;
  expect_exact(mma_outer::launch, batch);
}

TEST_P(MmaOuter, ATileMayHaveAStripForEachWarp) {
  Device one_sm = device();
  one_sm.sm_count = 1;
  one_sm.shared_bytes_per_sm = mma_outer::shared_bytes(variant_);
  constexpr int kRows = mma_outer::kMostStrips * mma_outer::kStripRows;
  expect_exact(
      [&](const Launch& launch) {
        ASSERT_EQ(mma_outer::divide(variant_, launch.problem, one_sm).tile_m, kRows);
        mma_outer::launch({launch.problem, launch.operands, launch.schedule, {one_sm, nullptr}});
      },
      product_of(DType::f16, kRows + 5, 21, 3));
}

TEST_P(MmaOuter, EveryPlacementAndEpilogue) {
  int turn = 0;
  for (Product product : in_every_placement(product_of(DType::f16, 7, 13, variant_.depth - 3))) {
    product.has_c = ++turn % 3 == 1;
    product.wide_d = turn % 3 == 2;
    expect_exact(mma_outer::launch, product);
  }
}

INSTANTIATE_TEST_SUITE_P(Variant, MmaOuter,
                         testing::Range(0, static_cast<int>(std::size(mma_outer::kVariants))));

}  // namespace
}  // namespace mygemm::emulation
