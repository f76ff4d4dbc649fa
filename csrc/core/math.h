// Integer helpers for host and device.
#pragma once

#include "core/macros.h"

namespace mygemm {

/// `value` must not be negative. Cannot overflow, unlike (value + divisor - 1) / divisor.
template <class T, class U>
MYGEMM_HOST_DEVICE constexpr T ceil_div(T value, U divisor) {
  return value == 0 ? T{0} : static_cast<T>((value - 1) / static_cast<T>(divisor) + 1);
}

template <class T, class U>
MYGEMM_HOST_DEVICE constexpr T round_up(T value, U multiple) {
  return ceil_div(value, multiple) * static_cast<T>(multiple);
}

// std::min and std::max are host functions, and take references, which device code cannot form
// to a host constant.
template <class T>
MYGEMM_HOST_DEVICE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
MYGEMM_HOST_DEVICE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

}  // namespace mygemm
