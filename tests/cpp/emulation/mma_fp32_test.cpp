#include <gtest/gtest.h>

#include <cmath>
#include <iterator>
#include <random>
#include <vector>

#include "kernels/common/numeric.cuh"
#include "kernels/launch.h"
#include "kernels/sm80/mma_fp32/spec.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

using mma_fp32::kVariants;
using Floats = std::vector<float>;

class MmaFp32 : public testing::TestWithParam<int> {
 protected:
  const mma_fp32::Variant& variant_ = kVariants[GetParam()];
  const int parts_ = is_complex(variant_.dtype) ? 2 : 1;

  /// Of dense row-major matrices, with real and imaginary parts in turn. It adds to `d` in place.
  void multiply(const Floats& a, const Floats& b, Floats& d, int m, int n, int k) const {
    const auto dense = [&](int cols) { return Matrix{variant_.dtype, {0, cols, 1}, true}; };
    mma_fp32::launch({{1, m, n, k, dense(k), dense(n), dense(n), dense(n), true},
                      {a.data(), b.data(), d.data(), d.data(), kOne, kOne},
                      {GetParam()},
                      {device(), nullptr}});
  }

  /// With all 24 bits in use, and powers of two from `least` to `most`.
  Floats random_values(int count, int least, int most) {
    Floats values(count * parts_);
    for (float& value : values) {
      const int power = std::uniform_int_distribution<int>(least, most)(random_);
      value = std::ldexp(std::uniform_real_distribution<float>(-1, 1)(random_), power);
    }
    return values;
  }

 private:
  std::mt19937 random_{1};
};

TEST_P(MmaFp32, EveryPathIsExactOnSmallIntegers) {
  const Tile tile{variant_.tile_m, variant_.tile_n, mma_fp32::tile_k(variant_), variant_.stages};
  for (const Product& product : products_for(variant_.dtype, GetParam(), tile)) {
    expect_exact(mma_fp32::launch, product);
  }
}

TEST_P(MmaFp32, AnIdentityKeepsTheBitsThatTheSchemePromises) {
  constexpr int kSide = 12;
  const bool every_bit = variant_.scheme == split_fp32::Scheme::bf16x6;
  const Floats values = random_values(kSide * kSide, every_bit ? -149 : -60, every_bit ? 50 : -55);
  Floats identity(values.size());
  for (int i = 0; i < kSide; ++i) identity[i * (kSide + 1) * parts_] = 1;
  for (const bool on_the_left : {false, true}) {
    Floats d(values.size());
    multiply(on_the_left ? identity : values, on_the_left ? values : identity, d, kSide, kSide,
             kSide);
    for (std::size_t i = 0; i < d.size(); ++i) {
      ASSERT_NEAR(d[i], values[i], every_bit ? 0 : 0x1p-22 * std::fabs(values[i])) << i;
    }
  }
}

TEST_P(MmaFp32, OutliersGiveWhatCudaCoresGiveAndTouchNoOtherLine) {
  constexpr int kM = 7;
  constexpr int kN = 10;
  const int k = mma_fp32::tile_k(variant_) + 4;
  Floats a = random_values(kM * k, 0, 0);
  Floats b = random_values(k * kN, 0, 0);
  const Floats c = random_values(kM * kN, 0, 0);
  Floats clean = c;
  multiply(a, b, clean, kM, kN, k);

  a[(2 * k + k - 1) * parts_] =
      0x1p100F;  // It absorbs the other products, in whatever order they come.
  a[(5 * k + 1) * parts_ - 1] = NAN;
  b[(kN + 9) * parts_] = -INFINITY;
  Floats d = c;
  multiply(a, b, d, kM, kN, k);

  const auto at = [&](const Floats& values, int index) {
    return Complex<float>{values[index * parts_], parts_ == 2 ? values[2 * index + 1] : 0};
  };
  const auto same = [](float x, float y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  for (int i = 0; i < kM * kN; ++i) {
    Complex<float> expected = at(clean, i);
    if (i / kN == 2 || i / kN == 5 || i % kN == 9) {
      Complex<float> sum{};
      for (int step = 0; step < k; ++step) {
        sum = multiply_add(at(a, i / kN * k + step), at(b, step * kN + i % kN), sum);
      }
      expected = add(sum, at(c, i));
    }
    EXPECT_TRUE(same(at(d, i).real, expected.real)) << i;
    EXPECT_TRUE(parts_ == 1 || same(at(d, i).imag, expected.imag)) << i;
  }
}

TEST_P(MmaFp32, AMatrixTimesACopyOfItsTransposeIsSymmetric) {
  if (parts_ == 2) GTEST_SKIP() << "complex products are mirrored instead";
  constexpr int kSide = 20;
  constexpr int kDepth = 70;
  const Floats a = random_values(kSide * kDepth, -3, 3);
  Floats b(a.size());
  for (int i = 0; i < kSide * kDepth; ++i) b[i % kDepth * kSide + i / kDepth] = a[i];
  Floats d(std::size_t{kSide} * kSide);
  multiply(a, b, d, kSide, kSide, kDepth);
  for (int i = 0; i < kSide * kSide; ++i) ASSERT_EQ(d[i], d[i % kSide * kSide + i / kSide]) << i;
}

TEST_P(MmaFp32, GroupsAreExactOnIntegers) {
  if (!takes_groups(variant_, variant_.dtype)) GTEST_SKIP() << "it has no instance for groups";
  expect_exact_groups(mma_fp32::launch, variant_.dtype, GetParam(), variant_.tile_m);
}

INSTANTIATE_TEST_SUITE_P(Variant, MmaFp32,
                         testing::Range(0, static_cast<int>(std::size(kVariants))));

}  // namespace
}  // namespace mygemm::emulation
