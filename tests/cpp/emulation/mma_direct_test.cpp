#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <vector>

#include "kernels/launch.h"
#include "kernels/sm80/mma_direct/spec.h"
#include "product.h"
#include "weights.h"

namespace mygemm::emulation {
namespace {

using mma_direct::kVariants;

class MmaDirect : public testing::TestWithParam<int> {
 protected:
  const mma_direct::Variant& variant_ = kVariants[GetParam()];
};

template <class Element>
void check_decoding(int variant, DType dtype, Quantization quantization, int m, int n, int k) {
  const Weight<Element> weight(quantization, n, k);
  std::vector<Element> x;
  x.reserve(static_cast<std::size_t>(m) * k);
  for (int i = 0; i < m * k; ++i) x.emplace_back(static_cast<float>(i * 7 % 5 - 2));
  std::vector<float> d(static_cast<std::size_t>(m) * n, NAN);
  const Matrix b{dtype, {0, 1, round_up(k, kWeightTileK)}, true, false, quantization};
  Operands operands{x.data(), weight.data.data(), nullptr, d.data()};
  operands.scale_b = reinterpret_cast<const float*>(weight.scales.data());
  mma_direct::launch({{1, m, n, k, {dtype, {0, k, 1}}, b, {dtype, {}}, {DType::f32, {0, n, 1}}},
                      operands,
                      {variant},
                      {device(), nullptr}});
  for (int i = 0; i < m * n; ++i) {
    double sum = 0;
    for (int j = 0; j < k; ++j)
      sum += static_cast<float>(x[i / n * k + j]) * weight.values[i % n * k + j];
    ASSERT_EQ(d[i], sum) << "format " << static_cast<int>(quantization.format) << ", output " << i;
  }
}

TEST_P(MmaDirect, EveryFormatIsDecodedExactly) {
  if (variant_.weight_bits == 0) GTEST_SKIP() << "this variant decodes nothing";
  for (const Quantization quantization : kQuantizations) {
    if (has_4_bits(quantization.format) != (variant_.weight_bits == 4)) continue;
    check_decoding<__nv_bfloat16>(GetParam(), DType::bf16, quantization, 3, 13, 1160);
    check_decoding<__half>(GetParam(), DType::f16, quantization, variant_.tile_m + 1, 35, 41);
  }
}

TEST_P(MmaDirect, EveryPathIsExactOnSmallIntegers) {
  if (variant_.weight_bits > 0) GTEST_SKIP() << "this variant takes quantised weights only";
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
