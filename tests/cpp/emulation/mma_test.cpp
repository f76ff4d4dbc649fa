// Built for several capabilities. Each links and runs the dtypes whose instructions are its own.
#include <gtest/gtest.h>

#include <iterator>

#include "kernels/launch.h"
#include "kernels/sm80/mma/spec.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

template <DType kDType>
void check_every_variant() {
  Problem problem;
  problem.a.dtype = kDType;
  int variants = 0;
  for (int index = 0; index < static_cast<int>(std::size(mma::kVariants)); ++index) {
    const mma::Variant& variant = mma::kVariants[index];
    if (mma::refusal(variant, problem, device()) != nullptr) continue;
    ++variants;
    const Tile tile{variant.tile_m, variant.tile_n, mma::tile_k(variant, kDType),
                    mma::stages(variant, device().code_capability)};
    for (const Product& product : products_for(kDType, index, tile)) {
      expect_exact(mma::launch_dtype<kDType>, product);
    }
    if (mma::takes_groups(variant, kDType))
      expect_exact_groups(mma::launch_dtype<kDType>, kDType, index, tile.m);
  }
  EXPECT_GT(variants, 0);
}

#if __CUDA_ARCH__ != 800
TEST(Mma, Float16) { check_every_variant<DType::f16>(); }
TEST(Mma, Int8) { check_every_variant<DType::i8>(); }
#endif

#if __CUDA_ARCH__ >= 800
TEST(Mma, Float64) { check_every_variant<DType::f64>(); }
#endif

#if __CUDA_ARCH__ == 900
TEST(Mma, BFloat16) { check_every_variant<DType::bf16>(); }
TEST(Mma, UInt8) { check_every_variant<DType::u8>(); }
TEST(Mma, Tf32) { check_every_variant<DType::f32>(); }

TEST(Mma, Tf32IsRoundedNotTruncated) {
  const float a = 1 + 0x3p-12F;  // Three quarters of the way from one tf32 to the next.
  const float b = -a;
  float d = 0;
  const Matrix scalar{DType::f32, {}, false};
  mma::launch_dtype<DType::f32>({{1, 1, 1, 1, scalar, scalar, scalar, scalar},
                                 {&a, &b, nullptr, &d},
                                 {},
                                 {device(), nullptr}});
  EXPECT_EQ(d, -(1 + 0x1p-10F) * (1 + 0x1p-10F));
}
#endif

}  // namespace
}  // namespace mygemm::emulation
