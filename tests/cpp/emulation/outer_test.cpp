#include <gtest/gtest.h>

#include <iterator>

#include "kernels/launch.h"
#include "kernels/simt/outer/spec.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

class Outer : public testing::TestWithParam<int> {
 protected:
  const int depth_ = outer::kVariants[GetParam()].depth;

  static Product product_of(DType dtype, int m, int n, int k) {
    Product product;
    product.dtype = dtype;
    product.batch = 2;
    product.m = m;
    product.n = n;
    product.k = k;
    product.inexact = true;
    product.schedule.variant = GetParam();
    return product;
  }
};

TEST_P(Outer, SumsInTheOrderOfKInTilesOfEveryShape) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    expect_exact(outer::launch, product_of(dtype, 70, 132, depth_));
    expect_exact(outer::launch, product_of(dtype, 9, 259, depth_ - 1));
    expect_exact(outer::launch, product_of(dtype, 300, 18, 1));
    expect_exact(outer::launch, product_of(dtype, 1, 1, 0));
  }
}

TEST_P(Outer, ATileMayFillSharedMemory) {
  Device one_sm = device();
  one_sm.sm_count = 1;
  const int rows = outer::kSharedFloats / outer::shared_pitch(outer::kVariants[GetParam()]) - 4;
  expect_exact(
      [&](const Launch& launch) {
        const outer::Variant& variant = outer::kVariants[GetParam()];
        ASSERT_EQ(outer::divide(variant, launch.problem, one_sm).tile_m, rows);
        outer::launch({launch.problem, launch.operands, launch.schedule, {one_sm, nullptr}});
      },
      product_of(DType::f32, 2 * rows, 3, depth_));
}

TEST_P(Outer, EveryPlacementAndEpilogue) {
  for (const int n : {12, 13}) {
    int turn = 0;
    for (Product product : in_every_placement(product_of(DType::f16, 7, n, depth_))) {
      product.has_c = ++turn % 3 == 1;
      product.wide_d = turn % 3 == 2;
      expect_exact(outer::launch, product);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Variant, Outer,
                         testing::Range(0, static_cast<int>(std::size(outer::kVariants))));

}  // namespace
}  // namespace mygemm::emulation
