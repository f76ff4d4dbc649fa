// Loads and stores of a run of neighbours in a row of C or D: as one vector where memory allows it,
// and otherwise element by element. `left` counts the row's elements from `first` to its end.
#pragma once

#include <cstdint>

#include "kernels/common/numeric.cuh"

namespace mygemm {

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
