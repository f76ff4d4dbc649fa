// The types that C and D may have in memory, and how their values are read and written.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/dtype.h"
#include "kernels/common/numeric.cuh"

namespace mygemm {

/// A list of types. A kernel is told which one a matrix has by its index.
template <class First, class... Rest>
struct Formats {
  using Narrowest = First;
  static constexpr int kCount = 1 + sizeof...(Rest);
  static constexpr bool kAllWide = sizeof(First) > 2;

  static std::uint8_t index_of([[maybe_unused]] DType dtype) {
    if constexpr (kCount > 1) {
      if (size_of(dtype) != sizeof(First) ||
          (dtype == DType::f16) != std::is_same_v<First, __half>) {
        return 1 + Formats<Rest...>::index_of(dtype);
      }
    }
    return 0;
  }

  /// Returns `visitor(T{})` for that type.
  template <class Visitor>
  static MYGEMM_DEVICE auto visit([[maybe_unused]] int index, Visitor visitor) {
    if constexpr (kCount > 1) {
      if (index != 0) return Formats<Rest...>::visit(index - 1, visitor);
    }
    return visitor(First{});
  }
};

// A run of neighbours in a row moves as one vector where memory allows it, and otherwise element by
// element. `left` counts the row's elements from `first` to its end.

template <int kCount, class T>
MYGEMM_DEVICE bool is_one_vector(const T* first, std::int64_t stride, std::int64_t left) {
  return kCount > 1 && stride == 1 && left >= kCount &&
         reinterpret_cast<std::uintptr_t>(first) % alignof(Vector<T, kCount>) == 0;
}

/// Values past the end are zeros.
template <class Value, int kCount, class T>
MYGEMM_DEVICE Vector<Value, kCount> read_run(const T* first, std::int64_t stride,
                                             std::int64_t left) {
  if (is_one_vector<kCount>(first, stride, left)) {
    const Vector<T, kCount> loaded = *reinterpret_cast<const Vector<T, kCount>*>(first);
    return convert_each<Value>(loaded);
  }
  Vector<Value, kCount> values = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i < left) values[i] = convert<Value>(first[i * stride]);
  }
  return values;
}

template <class T, class Value, int kCount>
MYGEMM_DEVICE void write_run(T* first, std::int64_t stride, std::int64_t left,
                             const Vector<Value, kCount>& values) {
  if (is_one_vector<kCount>(first, stride, left)) {
    *reinterpret_cast<Vector<T, kCount>*>(first) = convert_each<T>(values);
    return;
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i < left) first[i * stride] = convert<T>(values[i]);
  }
}

}  // namespace mygemm
