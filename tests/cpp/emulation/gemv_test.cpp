#include <gtest/gtest.h>

#include <iterator>

#include "kernels/launch.h"
#include "kernels/simt/gemv/spec.h"
#include "layout/k_slice.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

/// Runs `product` with B in the order that its variant reads.
void check(Product product) {
  const gemv::Variant& variant = gemv::kVariants[product.schedule.variant];
  product.b.order = variant.major == layout::Major::k ? Order::col_major : Order::row_major;
  expect_exact(gemv::launch, product);
}

/// Two blocks wide, the second nearly empty, and deep enough for every loop along K.
Product ragged(DType dtype, int index, int rows) {
  const gemv::Variant& variant = gemv::kVariants[index];
  const int k_per_pass = variant.major == layout::Major::k
                             ? variant.lanes * gemv::load_width(size_of(dtype))
                             : 4 * gemv::kThreads / variant.lanes;
  Product product;
  product.dtype = dtype;
  product.m = rows;
  product.n = gemv::block_columns(variant, dtype) + 3;
  product.k = 2 * k_per_pass + 11;
  product.schedule.variant = index;
  return product;
}

constexpr int kVariantCount = static_cast<int>(std::size(gemv::kVariants));

TEST(Gemv, EveryVariantAndDType) {
  for (int index = 0; index < kVariantCount; ++index) {
    for (const DType dtype : kAllDTypes) {
      const int rows = 1 + (index + static_cast<int>(dtype)) % gemv::kMaxRows;
      Product product = ragged(dtype, index, rows);
      product.has_c = rows == 2;
      check(product);
    }
  }
}

TEST(Gemv, EveryPlacement) {
  for (const int index : {0, kVariantCount - 1}) {
    for (const Product& product : in_every_placement(ragged(DType::f16, index, 3))) check(product);
  }
}

TEST(Gemv, AnOrderedVariantTakesBEitherWay) {
  for (const Product& product : in_every_placement(ragged(DType::f16, gemv::kOrderedByWarp, 3))) {
    expect_exact(gemv::launch, product);
  }
}

TEST(Gemv, ALoneDotProduct) {
  Product product = ragged(DType::f32, 0, 1);
  product.n = 1;
  product.k *= 9;
  check(product);
}

TEST(Gemv, SlicesOfABatch) {
  for (int index = 0; index < kVariantCount; ++index) {
    Product product = ragged(DType::bf16, index, 2);
    product.batch = 2;
    product.k = 3 * layout::kSliceUnit + 5;
    product.schedule.splits = 3;
    product.wide_d = true;
    check(product);
  }
}

}  // namespace
}  // namespace mygemm::emulation
