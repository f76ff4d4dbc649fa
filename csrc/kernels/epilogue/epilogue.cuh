// The end of every product: D = activation(alpha * sum + beta * C), computed in the accumulator's
// type and rounded once.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/operands.h"
#include "core/problem.h"
#include "kernels/common/numeric.cuh"
#include "kernels/epilogue/activation.cuh"
#include "kernels/epilogue/run.cuh"

namespace mygemm {

template <class Element>
struct Epilogue {
  using Sum = Accumulator<Element>;

  const void* c;  ///< Null if C is not read.
  void* d;
  Strides c_strides;
  Strides d_strides;
  std::int64_t m;
  std::int64_t n;
  Sum alpha;
  Sum beta;
  bool wide_c;  ///< C holds Sums rather than Elements.
  bool wide_d;
  Activation activation;

  static Epilogue of(const Problem& problem, const Operands& operands) {
    return {problem.has_c ? operands.c : nullptr,
            operands.d,
            problem.c.strides,
            problem.d.strides,
            problem.m,
            problem.n,
            scalar_as<Sum>(operands.alpha),
            scalar_as<Sum>(operands.beta),
            problem.c.dtype != problem.dtype(),
            problem.d.dtype != problem.dtype(),
            problem.activation};
  }

  /// The same with rows for columns, so that its runs go down D.
  MYGEMM_DEVICE Epilogue transposed() const {
    Epilogue other = *this;
    other.c_strides = c_strides.transposed();
    other.d_strides = d_strides.transposed();
    other.m = n;
    other.n = m;
    return other;
  }

  /// Whether `scale` is all that there is to do before rounding.
  MYGEMM_DEVICE bool only_scales() const { return c == nullptr && activation == Activation::none; }

  /// Adding +0 also removes the sign of a zero sum, which depends on how far a kernel pads K.
  MYGEMM_DEVICE Sum scale(Sum sum) const { return scale_add(alpha, sum, Sum{}); }

  MYGEMM_DEVICE Sum add_c(Sum scaled, Sum c_value) const {
    return scale_add(beta, c_value, scaled);
  }

  /// Finishes the kCount outputs from (row, col) rightwards, skipping any outside D.
  template <int kCount>
  MYGEMM_DEVICE void store(std::int64_t entry, std::int64_t row, std::int64_t col,
                           const Vector<Sum, kCount>& sums) const {
    store(entry, row, col, sums, load_c<kCount>(entry, row, col));
  }

  MYGEMM_DEVICE void store(std::int64_t entry, std::int64_t row, std::int64_t col, Sum sum) const {
    store(entry, row, col, Vector<Sum, 1>{{sum}});
  }

  /// The two halves of store, for a kernel that wants several loads of C in flight.
  template <int kCount>
  MYGEMM_DEVICE Vector<Sum, kCount> load_c(std::int64_t entry, std::int64_t row,
                                           std::int64_t col) const {
    if (c == nullptr || row >= m || col >= n) return {};
    const std::int64_t offset = c_strides.offset(entry, row, col);
    if (kCanWiden && wide_c) {
      return read_run<Sum, kCount>(static_cast<const Sum*>(c) + offset, c_strides.col, n - col);
    }
    return read_run<Sum, kCount>(static_cast<const Element*>(c) + offset, c_strides.col, n - col);
  }

  template <int kCount>
  MYGEMM_DEVICE void store(std::int64_t entry, std::int64_t row, std::int64_t col,
                           Vector<Sum, kCount> sums, const Vector<Sum, kCount>& c_values) const {
    if (row >= m || col >= n) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      sums[i] = scale(sums[i]);
      if (c != nullptr) sums[i] = add_c(sums[i], c_values[i]);
    }
    if constexpr (std::is_same_v<Sum, float>) {
      if (activation != Activation::none) activate(activation, sums.values);
    }
    const std::int64_t offset = d_strides.offset(entry, row, col);
    if (kCanWiden && wide_d) {
      write_run(static_cast<Sum*>(d) + offset, d_strides.col, n - col, sums);
    } else {
      write_run(static_cast<Element*>(d) + offset, d_strides.col, n - col, sums);
    }
  }

 private:
  static constexpr bool kCanWiden = sizeof(Sum) > sizeof(Element);
};

}  // namespace mygemm
