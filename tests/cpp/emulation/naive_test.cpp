#include <gtest/gtest.h>

#include "kernels/launch.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

TEST(Naive, SumsEveryDTypeInTheOrderOfK) {
  for (const DType dtype : kAllDTypes) {
    for (Product product : products_for(dtype, 0, {20, 24, 4, 1})) {
      product.schedule.splits = 1;
      product.inexact = true;
      expect_exact(naive::launch, product);
    }
  }
}

}  // namespace
}  // namespace mygemm::emulation
