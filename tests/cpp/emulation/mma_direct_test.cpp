#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <vector>

#include "kernels/launch.h"
#include "kernels/sm80/mma_direct/spec.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

using mma_direct::kVariants;

class MmaDirect : public testing::TestWithParam<int> {
 protected:
  const mma_direct::Variant& variant_ = kVariants[GetParam()];
};

TEST_P(MmaDirect, EveryPathIsExactOnSmallIntegers) {
  const DType narrow = GetParam() % 2 == 0 ? DType::f16 : DType::bf16;
  const Tile tile{variant_.tile_m, 32, variant_.warps * mma_direct::kStepK, 1};
  for (Product product :
       products_for(variant_.splits_float32 ? DType::f32 : narrow, GetParam(), tile)) {
    if (product.b.spacing == Spacing::strided) product.b.spacing = Spacing::odd_pitch;
    expect_exact(mma_direct::launch, product);
  }
}

TEST_P(MmaDirect, AnOutlierReachesItsOwnLineAlone) {
  if (!variant_.splits_float32) GTEST_SKIP() << "16-bit values are multiplied as they are";
  constexpr int kM = 19;
  constexpr int kN = 21;
  constexpr int kK = 37;
  std::vector<float> a(std::size_t{kM} * kK, 1);
  std::vector<float> b(std::size_t{kK} * kN, 2);
  std::vector<float> d(std::size_t{kM} * kN);
  a[5 * kK + 36] = 0x1p100F;
  b[3 * kN + 18] = -INFINITY;
  const auto dense = [](int cols) { return Matrix{DType::f32, {0, cols, 1}, true}; };
  mma_direct::launch({{1, kM, kN, kK, dense(kK), dense(kN), dense(kN), dense(kN), false},
                      {a.data(), b.data(), nullptr, d.data(), kOne, kOne},
                      {GetParam()},
                      {device(), nullptr}});
  for (int i = 0; i < kM * kN; ++i) {
    EXPECT_EQ(d[i], i % kN == 18 ? -INFINITY : i / kN == 5 ? 0x1p101F : 2 * kK) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Variant, MmaDirect,
                         testing::Range(0, static_cast<int>(std::size(kVariants))));

}  // namespace
}  // namespace mygemm::emulation
