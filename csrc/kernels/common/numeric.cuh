// Element types as device code sees them, and the arithmetic on their accumulators.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/macros.h"
#include "core/operands.h"

namespace mygemm {

template <class Real>
struct alignas(2 * sizeof(Real)) Complex {
  Real real;
  Real imag;
};

template <class T>
inline constexpr bool kIsComplex = false;
template <class Real>
inline constexpr bool kIsComplex<Complex<Real>> = true;

template <class T>
inline constexpr bool kIs16BitFloat = std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>;

/// Mirrors accumulator_of. Integers are summed unsigned, where overflow is defined to wrap.
template <class Element>
using Accumulator =
    std::conditional_t<std::is_integral_v<Element>,
                       std::conditional_t<sizeof(Element) == 8, std::uint64_t, std::uint32_t>,
                       std::conditional_t<kIs16BitFloat<Element>, float, Element>>;

/// The unsigned integer that is as long as a 16- or 32-bit T.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;

/// Neighbouring values that move in one load or store (in several beyond kVectorBytes).
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < kVectorBytes ? sizeof(T) * kCount : kVectorBytes) Vector {
  T values[kCount];

  MYGEMM_HOST_DEVICE T& operator[](int i) { return values[i]; }
  MYGEMM_HOST_DEVICE const T& operator[](int i) const { return values[i]; }
};

/// Widens exactly; narrows to the nearest float, or to an integer's low bits.
template <class To, class From>
MYGEMM_DEVICE To convert(From value) {
  return static_cast<To>(value);
}

/// The Stored value in the low bits of a word.
template <class To, class Stored>
MYGEMM_DEVICE To widen(std::uint32_t word) {
  const auto bits = static_cast<BitsOf<Stored>>(word);
  return convert<To>(reinterpret_cast<const Stored&>(bits));
}

/// `function` of the vectors' first values, of their second values, and so on.
template <class Function, int kCount, class... Values>
MYGEMM_DEVICE auto each(Function function, const Vector<Values, kCount>&... vectors) {
  Vector<decltype(function(vectors[0]...)), kCount> results;
#pragma unroll
  for (int i = 0; i < kCount; ++i) results[i] = function(vectors[i]...);
  return results;
}

template <class To, class From, int kCount>
MYGEMM_DEVICE Vector<To, kCount> convert_each(const Vector<From, kCount>& from) {
  return each([](From value) { return convert<To>(value); }, from);
}

/// Two values as 16-bit floats in one word, by one instruction.
template <class To>
MYGEMM_DEVICE std::uint32_t round_pair(float first, float second) {
  if constexpr (std::is_same_v<To, __half>) {
    const __half2 pair = __floats2half2_rn(first, second);
    return reinterpret_cast<const std::uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<const std::uint32_t&>(pair);
  }
}

/// a * b + c. Spelled as fused operations so that the compiler has no contraction to choose, and
/// every kernel rounds alike.
template <class T>
MYGEMM_DEVICE T multiply_add(T a, T b, T c) {
  if constexpr (kIsComplex<T>) {
    return {multiply_add(-a.imag, b.imag, multiply_add(a.real, b.real, c.real)),
            multiply_add(a.imag, b.real, multiply_add(a.real, b.imag, c.imag))};
  } else if constexpr (std::is_same_v<T, float>) {
    return ::fmaf(a, b, c);
  } else if constexpr (std::is_same_v<T, double>) {
    return ::fma(a, b, c);
  } else {
    return a * b + c;
  }
}

template <class T>
MYGEMM_DEVICE T add(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return {a.real + b.real, a.imag + b.imag};
  } else {
    return a + b;
  }
}

/// factor * value + addend. A complex factor on the real axis scales each part alone, so that
/// 1 * (Inf + 0i) does not become NaN through Inf * 0.
template <class T>
MYGEMM_DEVICE T scale_add(T factor, T value, T addend) {
  if constexpr (kIsComplex<T>) {
    if (factor.imag == 0) {
      return {multiply_add(factor.real, value.real, addend.real),
              multiply_add(factor.real, value.imag, addend.imag)};
    }
  }
  return multiply_add(factor, value, addend);
}

template <class Sum>
Sum scalar_as(const Scalar& scalar) {
  if constexpr (kIsComplex<Sum>) {
    using Real = decltype(Sum::real);
    return {static_cast<Real>(scalar.real), static_cast<Real>(scalar.imag)};
  } else if constexpr (std::is_integral_v<Sum>) {
    return static_cast<Sum>(scalar.integer);
  } else {
    return static_cast<Sum>(scalar.real);
  }
}

}  // namespace mygemm
