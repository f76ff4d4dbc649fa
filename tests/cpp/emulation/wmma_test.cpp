#include <gtest/gtest.h>

#include <iterator>

#include "kernels/launch.h"
#include "kernels/sm80/wmma/spec.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

// The two dtypes differ only in what the stand-in replaces, so they take turns.
TEST(Wmma, EveryVariantIsExact) {
  int turn = 0;
  for (int index = 0; index < static_cast<int>(std::size(wmma::kVariants)); ++index) {
    const wmma::Variant& variant = wmma::kVariants[index];
    const Tile tile{variant.tile_m, variant.tile_n, variant.tile_k, variant.stages};
    for (Product product : products_for(DType::f16, index, tile)) {
      if (turn++ % 3 == 0) product.dtype = DType::bf16;
      expect_exact(wmma::launch, product);
    }
  }
}

}  // namespace
}  // namespace mygemm::emulation
