#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "kernels/common/dispatch.cuh"
#include "kernels/finish/reduce/spec.h"
#include "kernels/launch.h"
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

TEST(Reduce, MirrorsEachPanelOfAHermitianProductOntoItsOwnC) {
  using Element = Complex<float>;
  constexpr int kSide = 19;
  constexpr int kPanel = 10;
  const auto sum_at = [](int row, int col) { return Element{1.0F * row, 1.0F + col}; };
  std::vector<Element> d(std::size_t{kSide} * kSide);
  for (int i = 0; i < kSide * kSide; ++i) d[i] = {100.0F * i, 0};
  for (const auto& [row, col] : {std::pair{0, 0}, {kPanel, 0}, {kPanel, kPanel}}) {
    const Matrix matrix{DType::c64, {0, kSide, 1}, false};
    Problem panel{1,
                  smaller(kSide - row, kPanel),
                  smaller(kSide - col, kPanel),
                  1,
                  matrix,
                  matrix,
                  matrix,
                  matrix,
                  true};
    panel.structure = Structure::hermitian;
    const Strides strides = reduce::partial_sums(panel).strides;
    std::vector<Element> partials(strides.batch);
    for (int i = 0; i < panel.m; ++i) {
      for (int j = 0; j < panel.n; ++j)
        partials[strides.offset(0, i, j)] = sum_at(row + i, col + j);
    }
    Element* const first = &d[row * kSide + col];
    reduce::launch_mirrored(
        {panel, {nullptr, nullptr, first, first, kOne, kOne}, {}, {device(), nullptr}},
        partials.data(), row - col);
  }
  for (int i = 0; i < kSide * kSide; ++i) {
    const int row = i / kSide;
    const int col = i % kSide;
    const Element lower = sum_at(larger(row, col), smaller(row, col));
    EXPECT_EQ(d[i].real, lower.real + 100.0F * i) << i;
    EXPECT_EQ(d[i].imag, row == col ? 0 : row > col ? lower.imag : -lower.imag) << i;
  }
}

}  // namespace
}  // namespace mygemm::emulation
