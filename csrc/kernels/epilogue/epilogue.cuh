// The end of every product: a functor, what it reads, and the D that takes its results. They are
// rounded once, as they are stored.
#pragma once

#include <cstdint>

#include "core/operands.h"
#include "core/problem.h"
#include "kernels/epilogue/functors.cuh"

namespace mygemm {

/// The scales of A's rows or of B's columns.
struct Scales {
  const float* values;  ///< Null if the sums are scaled already, or are slices of a split K.
  bool is_vector;

  static Scales of(Scale scale, const float* values) {
    return {scale == Scale::whole || scale == Scale::vector ? values : nullptr,
            scale == Scale::vector};
  }

  MYGEMM_DEVICE float operator[](std::int64_t index) const {
    return values == nullptr ? 1 : values[is_vector ? index : 0];
  }
};

template <class Functor>
struct Epilogue : Functor {
  using Result = typename Functor::Result;
  using Stored = typename Functor::Stored;

  Activation activation;
  std::uint8_t c_format;  ///< Indices into Stored.
  std::uint8_t d_format;
  const void* c;  ///< Null if C is not read.
  void* d;
  Strides c_strides;
  Strides d_strides;
  std::int64_t m;
  std::int64_t n;
  Scales row_scales;
  Scales col_scales;

  static Epilogue of(const Problem& problem, const Operands& operands) {
    return {Functor(operands),
            problem.activation,
            Stored::index_of(problem.c.dtype),
            Stored::index_of(problem.d.dtype),
            problem.has_c ? operands.c : nullptr,
            operands.d,
            problem.c.strides,
            problem.d.strides,
            problem.m,
            problem.n,
            Scales::of(problem.scale_a, operands.scale_a),
            Scales::of(problem.scale_b, operands.scale_b)};
  }

  /// The same with rows for columns, so that its runs go down D.
  MYGEMM_DEVICE Epilogue transposed() const {
    static_assert(!Functor::kReadsScales);
    Epilogue other = *this;
    other.c_strides = c_strides.transposed();
    other.d_strides = d_strides.transposed();
    other.m = n;
    other.n = m;
    return other;
  }

  MYGEMM_DEVICE bool is_plain() const { return c == nullptr && activation == Activation::none; }

  /// Whether D holds Results rather than a narrower type.
  MYGEMM_DEVICE bool wide_d() const { return Stored::kCount > 1 && d_format == Stored::kCount - 1; }

  /// Finishes the kCount outputs from (row, col) rightwards, skipping any outside D.
  template <class Sum, int kCount>
  MYGEMM_DEVICE void store(std::int64_t entry, std::int64_t row, std::int64_t col,
                           const Vector<Sum, kCount>& sums) const {
    store(entry, row, col, sums, load_c<kCount>(entry, row, col));
  }

  MYGEMM_DEVICE void store(std::int64_t entry, std::int64_t row, std::int64_t col,
                           Result sum) const {
    store(entry, row, col, Vector<Result, 1>{{sum}});
  }

  /// The same from the sums of each of the functor's products.
  template <class Sum, int kCount>
  MYGEMM_DEVICE void store(std::int64_t entry, std::int64_t row, std::int64_t col,
                           const Vector<Sum, kCount> (&sums)[Functor::kProducts]) const {
    finish(entry, Run<Sum, kCount>{*this, row, col, sums, load_c<kCount>(entry, row, col)});
  }

  /// The two halves of store, for a kernel that wants several loads of C in flight.
  template <int kCount>
  MYGEMM_DEVICE Vector<Result, kCount> load_c(std::int64_t entry, std::int64_t row,
                                              std::int64_t col) const {
    if (c == nullptr || row >= m || col >= n) return {};
    const std::int64_t offset = c_strides.offset(entry, row, col);
    return Stored::visit(c_format, [&](auto type) {
      return read_run<Result, kCount>(static_cast<const decltype(type)*>(c) + offset, c_strides.col,
                                      n - col);
    });
  }

  template <class Sum, int kCount>
  MYGEMM_DEVICE void store(std::int64_t entry, std::int64_t row, std::int64_t col,
                           const Vector<Sum, kCount>& sums,
                           const Vector<Result, kCount>& c_values) const {
    static_assert(Functor::kProducts == 1);
    finish(entry, Run<Sum, kCount>{*this, row, col, &sums, c_values});
  }

 private:
  /// The fragment that is made of neighbours in a row.
  template <class Sum, int kCount>
  struct Run {
    const Epilogue& epilogue;
    std::int64_t row;
    std::int64_t col;
    const Vector<Sum, kCount>* sums;
    Vector<Result, kCount> c_values;

    MYGEMM_DEVICE bool has_c() const { return epilogue.c != nullptr; }
    MYGEMM_DEVICE Vector<Result, kCount> c() const { return c_values; }
    MYGEMM_DEVICE Activation activation() const { return epilogue.activation; }
    MYGEMM_DEVICE void keep(int /*index*/, const Vector<Sum, kCount>& /*values*/) const {}
    MYGEMM_DEVICE Vector<float, kCount> scales() const {
      Vector<float, kCount> scales;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        scales[i] =
            epilogue.row_scales[row] * epilogue.col_scales[col + i < epilogue.n ? col + i : col];
      }
      return scales;
    }
  };

  template <class Fragment>
  MYGEMM_DEVICE void finish(std::int64_t entry, const Fragment& run) const {
    if (run.row >= m || run.col >= n) return;
    const auto results = (*this)(run);
    const std::int64_t offset = d_strides.offset(entry, run.row, run.col);
    Stored::visit(d_format, [&](auto type) {
      write_run(static_cast<decltype(type)*>(d) + offset, d_strides.col, n - run.col, results);
    });
  }
};

template <class Element>
using LinearEpilogue = Epilogue<Linear<Element>>;

}  // namespace mygemm
