#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "kernels/common/dispatch.cuh"
#include "kernels/reduce/launch.h"
#include "kernels/reduce/spec.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

/// Makes each step of K a slice of its own, on the host, and has the kernel add them.
template <class Element>
void reduce_each_step(Launch launch) {
  using Sum = Accumulator<Element>;
  const Problem& p = launch.problem;
  const Strides strides = reduce::partial_sums(p).strides;
  const auto* const a = static_cast<const Element*>(launch.operands.a);
  const auto* const b = static_cast<const Element*>(launch.operands.b);
  std::vector<Sum> partials(p.batch * p.k * strides.batch);
  for (std::int64_t slice = 0; slice < p.batch * p.k; ++slice) {
    for (std::int64_t i = 0; i < p.m * p.n; ++i) {
      partials[strides.offset(slice, i / p.n, i % p.n)] = multiply_add(
          convert<Sum>(a[p.a.strides.offset(slice / p.k, i / p.n, slice % p.k)]),
          convert<Sum>(b[p.b.strides.offset(slice / p.k, slice % p.k, i % p.n)]), Sum{});
    }
  }
  launch.schedule.splits = static_cast<int>(p.k);
  reduce::launch(launch, partials.data());
}

TEST(Reduce, AddsSlicesInTheirOrderAndRunsTheEpilogue) {
  for (const DType dtype : kAllDTypes) {
    for (const int slices : {2, 7, 16, 67}) {
      Product product;
      product.dtype = dtype;
      product.batch = 2;
      product.m = 11;
      product.n = slices == 7 ? 12 : 13;
      product.k = slices;
      product.has_c = slices == 2;
      product.wide_d = !product.has_c;
      product.d.order = product.has_c ? Order::col_major : Order::row_major;
      // Products of these are exact in float32, so only the order of the sum decides its bits.
      product.inexact = is_16_bit_float(dtype);
      dispatch_dtype(dtype, [&](auto tag) {
        expect_exact(reduce_each_step<typename decltype(tag)::Type>, product);
      });
    }
  }
}

}  // namespace
}  // namespace mygemm::emulation
