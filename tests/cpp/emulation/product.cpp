#include "product.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "kernels/common/dispatch.cuh"
#include "layout/k_slice.h"

namespace mygemm::emulation {
namespace {

template <class T>
T random_value(std::mt19937_64& random, bool inexact) {
  if constexpr (kIsComplex<T>) {
    using Real = decltype(T::real);
    return {random_value<Real>(random, inexact), random_value<Real>(random, inexact)};
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(random());  // Sums wrap, so any value is exact.
  } else {
    const float value = static_cast<float>(random() % 9) - 4;
    return static_cast<T>(inexact ? value / 7 : value);
  }
}

template <class Element>
Buffer filled(const Product& p, std::mt19937_64& random, std::int64_t batch, std::int64_t rows,
              std::int64_t cols, Placement placement) {
  Buffer buffer(p.dtype, batch, rows, cols, placement);
  for (std::int64_t i = 0; i < batch * rows * cols; ++i) {
    buffer.at<Element>(i / cols / rows, i / cols % rows, i % cols) =
        random_value<Element>(random, p.inexact);
  }
  return buffer;
}

template <class Element>
void check(const Launcher& launch, const Product& p) {
  using Sum = Accumulator<Element>;
  std::mt19937_64 random(1);
  const Buffer a = filled<Element>(p, random, p.batch, p.m, p.k, p.a);
  const Buffer b = filled<Element>(p, random, p.batch, p.k, p.n, p.b);
  const Buffer c = filled<Element>(p, random, p.batch, p.has_c ? p.m : 0, p.n, p.c);
  const int splits = p.schedule.splits;
  const DType d_dtype = p.wide_d ? accumulator_of(p.dtype) : p.dtype;
  const Buffer d(d_dtype, p.batch * splits, p.m, p.n, p.d);
  const Buffer expected(d_dtype, p.batch * splits, p.m, p.n, p.d);
  const Scalar alpha = p.has_c ? Scalar{2, 1, 2} : kOne;
  const Scalar beta = p.has_c ? Scalar{-3, 2, -3} : kZero;

  for (std::int64_t d_entry = 0; d_entry < p.batch * splits; ++d_entry) {
    const std::int64_t entry = d_entry / splits;
    const layout::KSlice slice = layout::k_slice(p.k, splits, static_cast<int>(d_entry % splits));
    for (std::int64_t i = 0; i < p.m * p.n; ++i) {
      const std::int64_t row = i / p.n;
      const std::int64_t col = i % p.n;
      Sum sum{};
      for (std::int64_t k = slice.begin; k < slice.end; ++k) {
        sum = multiply_add(convert<Sum>(a.at<Element>(entry, row, k)),
                           convert<Sum>(b.at<Element>(entry, k, col)), sum);
      }
      sum = scale_add(scalar_as<Sum>(alpha), sum, Sum{});
      if (p.has_c) {
        sum = scale_add(scalar_as<Sum>(beta), convert<Sum>(c.at<Element>(entry, row, col)), sum);
      }
      if (p.wide_d) {
        expected.at<Sum>(d_entry, row, col) = sum;
      } else {
        expected.at<Element>(d_entry, row, col) = convert<Element>(sum);
      }
    }
  }

  launch({{p.batch, p.m, p.n, p.k, a.matrix(), b.matrix(), c.matrix(), d.matrix(), p.has_c},
          {a.data(), b.data(), c.data(), d.data(), alpha, beta},
          p.schedule,
          {device(), nullptr}});

  const auto strides = [](const Buffer& buffer) {
    return testing::Message() << buffer.matrix().strides.row << ',' << buffer.matrix().strides.col;
  };
  EXPECT_EQ(d.first_difference(expected), -1)
      << name_of(p.dtype) << ", variant " << p.schedule.variant << ", " << p.batch << " of " << p.m
      << " x " << p.n << " x " << p.k << " in " << splits << " slices; strides of A " << strides(a)
      << ", B " << strides(b) << ", D " << strides(d);
}

/// Of `p`, only the sizes, placements and `has_c` count.
template <class Element>
void check_groups(const Launcher& launch, const Product& p, Cut cut,
                  const std::vector<int>& offsets) {
  using Sum = Accumulator<Element>;
  const auto groups = static_cast<std::int64_t>(offsets.size());
  const bool cuts_k = cut == Cut::k;
  std::mt19937_64 random(1);
  const Buffer a = filled<Element>(p, random, 1, p.m, p.k, p.a);
  const Buffer b = filled<Element>(p, random, cuts_k ? 1 : groups, p.k, p.n, p.b);
  const Buffer bias = filled<Element>(p, random, groups, 1, p.n, {});
  const Buffer d(p.dtype, cuts_k ? groups : 1, p.m, p.n, p.d);
  const Buffer expected(p.dtype, cuts_k ? groups : 1, p.m, p.n, p.d);

  for (std::int64_t i = 0; i < p.m * p.n; ++i) expected.at<Element>(0, i / p.n, i % p.n) = {};
  for (std::int64_t group = 0, end = 0; group < groups; ++group) {
    const std::int64_t begin = end;
    end = std::clamp<std::int64_t>(offsets[group], begin, cuts_k ? p.k : p.m);
    for (std::int64_t i = cuts_k ? 0 : begin * p.n; i < (cuts_k ? p.m : end) * p.n; ++i) {
      Sum sum = p.has_c ? convert<Sum>(bias.at<Element>(group, 0, i % p.n)) : Sum{};
      for (std::int64_t k = cuts_k ? begin : 0; k < (cuts_k ? end : p.k); ++k) {
        sum += convert<Sum>(a.at<Element>(0, i / p.n, k)) *
               convert<Sum>(b.at<Element>(cuts_k ? 0 : group, k, i % p.n));
      }
      expected.at<Element>(cuts_k ? group : 0, i / p.n, i % p.n) = convert<Element>(sum + 0);
    }
  }

  Problem problem{groups,     p.m,           p.n,        p.k,    a.matrix(),
                  b.matrix(), bias.matrix(), d.matrix(), p.has_c};
  problem.cut = cut;
  problem.a.strides.batch = (cuts_k ? problem.b : problem.d).strides.batch = 0;
  problem.c.strides.row = 0;
  Operands operands{a.data(), b.data(), bias.data(), d.data(), kOne, kOne};
  operands.offsets = offsets.data();
  launch({problem, operands, p.schedule, {device(), nullptr}});
  EXPECT_EQ(d.first_difference(expected), -1)
      << name_of(p.dtype) << ", variant " << p.schedule.variant << ", " << groups
      << " groups along " << (cuts_k ? 'K' : 'M') << ", A's order " << static_cast<int>(p.a.order);
}

}  // namespace

void expect_exact_groups(const Launcher& launch, DType dtype, int variant, int tile_m) {
  std::vector<int> many(40, 3);  // The second warp-load of offsets has the rest.
  many[35] = many[39] = 12;
  const std::vector<int> uneven = {0, 5, 5, tile_m + 7};
  const std::vector<int> bad = {-4, 11, 2, 1 << 30, 20};
  for (const Cut cut : {Cut::m, Cut::k}) {
    for (const Order order : kOrders) {
      for (const auto& offsets : {uneven, order == Order::row_major ? many : bad}) {
        Product product;
        product.dtype = dtype;
        product.m = cut == Cut::m ? tile_m + 10 : 9;
        product.n = 10;
        product.k = cut == Cut::k ? tile_m + 10 : 19;
        product.a.order = product.d.order = order;
        product.b.order = order == Order::row_major ? Order::col_major : Order::row_major;
        product.has_c = offsets != bad;
        product.schedule.variant = variant;
        dispatch_dtype(dtype, [&](auto tag) {
          using Element = typename decltype(tag)::Type;
          if constexpr (std::is_floating_point_v<Accumulator<Element>>) {
            check_groups<Element>(launch, product, cut, offsets);
          }
        });
      }
    }
  }
}

void expect_exact(const Launcher& launch, const Product& product) {
  dispatch_dtype(product.dtype,
                 [&](auto tag) { check<typename decltype(tag)::Type>(launch, product); });
}

std::vector<Product> in_every_placement(const Product& product) {
  std::vector<Product> products;
  for (const Order a : kOrders) {
    for (const Order b : kOrders) {
      for (const Spacing spacing : kSpacings) {
        Product& placed = products.emplace_back(product);
        placed.a = {a, a == b ? spacing : Spacing::aligned};
        placed.b = {b, a == b ? Spacing::aligned : spacing};
        placed.d.order = a;
      }
    }
  }
  return products;
}

std::vector<Product> products_for(DType dtype, int variant, const Tile& tile) {
  std::vector<Product> products;
  const auto add = [&](std::int64_t m, std::int64_t n, std::int64_t k) -> Product& {
    Product& product = products.emplace_back();
    product.dtype = dtype;
    product.m = m;
    product.n = n;
    product.k = k;
    product.schedule.variant = variant;
    return product;
  };

  for (const Order a : {Order::row_major, Order::col_major}) {
    for (const Order b : {Order::row_major, Order::col_major}) {
      // Whole chunks: a full tile that takes the pipeline of stages round once, or else a short
      // one.
      const bool full = a != b;
      Product& regular = full ? add(tile.m, tile.n, (tile.stages + 1) * tile.k)
                              : add(larger(tile.m - 16, 8), tile.n - 16, tile.stages * tile.k + 3);
      regular.a.order = a;
      regular.b.order = b;
      regular.wide_d = a == Order::row_major;

      // Each operand is read by elements in two of these, and has a cut chunk in the others.
      Product& irregular = add(tile.m - 3, 21, tile.k + 5);
      const Spacing spacing = a == Order::row_major ? Spacing::odd_pitch : Spacing::shifted;
      irregular.a = {a, full ? spacing : Spacing::aligned};
      irregular.b = {b, full ? Spacing::aligned : Spacing::strided};
      irregular.has_c = true;
      irregular.c = {b, full ? Spacing::repeated : Spacing::aligned};
      irregular.d = {a, full ? Spacing::aligned : spacing};

      // Both are copied in words, and every line ends inside one.
      Product& in_words = add(19, 21, tile.k + 5);
      in_words.a = {a, Spacing::in_words};
      in_words.b = {b, Spacing::in_words};
    }
  }

  // A full tile that may not take a kernel's short way to D, for one reason each.
  add(tile.m, tile.n, 1).has_c = true;
  add(tile.m, tile.n, 1).d.order = Order::col_major;
  add(tile.m, tile.n, 1).d.spacing = Spacing::odd_pitch;

  // Stored by columns, over both edges and with a C.
  Product& skewed = add(tile.m - 5, tile.n + 9, 2);
  skewed.d.spacing = Spacing::odd_pitch;
  skewed.has_c = true;

  // Gathered, for more than a whole tile of K, and over both edges.
  for (const Order order : kOrders) {
    Product& gathered = add(tile.m - 5, tile.n - 7, tile.k + 1);
    gathered.a = gathered.b = {order, Spacing::odd_pitch};
  }

  add(tile.m + 1, tile.n + 9, 7);
  add(1, 1, 1).batch = 2;
  add(3, 5, 0).has_c = true;

  Product& split = add(9, 11, layout::kSliceUnit + 6);
  split.batch = 2;
  split.b.spacing = Spacing::repeated;
  split.schedule.splits = 2;
  split.wide_d = true;
  return products;
}

}  // namespace mygemm::emulation
