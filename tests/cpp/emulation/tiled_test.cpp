#include <gtest/gtest.h>

#include <iterator>

#include "kernels/launch.h"
#include "kernels/simt/tiled/spec.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

TEST(Tiled, SumsEveryDTypeInTheOrderOfK) {
  for (const DType dtype : kAllDTypes) {
    for (int index = 0; index < static_cast<int>(std::size(tiled::kVariants)); ++index) {
      const tiled::Variant& variant = tiled::kVariants[index];
      if (tiled::refusal(variant, dtype) != nullptr) continue;
      const Tile tile{variant.tile_m, variant.tile_n, tiled::tile_k(variant, dtype), 2};
      for (Product product : products_for(dtype, index, tile)) {
        product.inexact = true;
        expect_exact(tiled::launch, product);
      }
      if (tiled::takes_groups(variant, dtype))
        expect_exact_groups(tiled::launch, dtype, index, tile.m);
    }
  }
}

}  // namespace
}  // namespace mygemm::emulation
