#include <gtest/gtest.h>

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/simt/tiny/spec.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

Product batch_of(int variant, DType dtype, std::int64_t batch, int m, int n, int k) {
  Product product;
  product.dtype = dtype;
  product.batch = batch;
  product.m = m;
  product.n = n;
  product.k = k;
  product.inexact = true;
  product.schedule.variant = variant;
  return product;
}

TEST(Tiny, SumsEveryDTypeInTheOrderOfK) {
  for (int variant = 0; variant < tiny::kVariantCount; ++variant) {
    for (const DType dtype : kAllDTypes) {
      Product ragged = batch_of(variant, dtype, 101, 5, 7, 3);
      ragged.has_c = true;
      expect_exact(tiny::launch, ragged);
      // The largest entries, which fill shared memory.
      expect_exact(tiny::launch,
                   batch_of(variant, dtype, 5, tiny::kSide, tiny::kSide, tiny::kSide));
    }
    // The longest sides.
    expect_exact(tiny::launch, batch_of(variant, DType::f32, 9, 512, 2, 2));
    expect_exact(tiny::launch, batch_of(variant, DType::f32, 9, 1, 1024, 1));
    expect_exact(tiny::launch, batch_of(variant, DType::f32, 9, 1, 1, 1024));
    expect_exact(tiny::launch, batch_of(variant, DType::f32, 5000, 1, 1, 1));
  }
}

TEST(Tiny, EveryPlacement) {
  for (int variant = 0; variant < tiny::kVariantCount; ++variant) {
    for (const Product& product : in_every_placement(batch_of(variant, DType::f16, 45, 4, 12, 8))) {
      expect_exact(tiny::launch, product);
    }
  }
}

/// Such lines lie as they will in shared memory, but for the padding after the last.
TEST(Tiny, ReadsNothingPastLinesThatAreOneApart) {
  for (const DType dtype : kAllDTypes) {
    Product product = batch_of(0, dtype, 4096, 3, 2, 4);
    product.a.spacing = product.b.spacing = Spacing::one_apart;
    expect_exact(tiny::launch, product);
  }
}

}  // namespace
}  // namespace mygemm::emulation
