// Division by a number known only at run time, as a multiplication and a shift. A GPU has no
// integer divider: a plain division is some forty dependent instructions.
#pragma once

#include <cstdint>

#include "core/math.h"

namespace mygemm::layout {

/// Exact for every divisor from 1, and every dividend from 0, up to 2^31 - 1.
struct Divisor {
  std::uint32_t divisor;
  std::uint32_t reciprocal;  ///< 2^(31 + shift) / divisor, rounded up.
  int shift;                 ///< log2(divisor), rounded up.

  static constexpr Divisor of(std::int64_t divisor) {
    int shift = 0;
    while ((std::int64_t{1} << shift) < divisor) ++shift;
    return {static_cast<std::uint32_t>(divisor),
            static_cast<std::uint32_t>(ceil_div(std::int64_t{1} << (31 + shift), divisor)), shift};
  }

  struct Result {
    int quotient;
    int remainder;
  };

  MYGEMM_HOST_DEVICE constexpr Result divide(int dividend) const {
    const std::uint32_t doubled = 2 * static_cast<std::uint32_t>(dividend);
    const auto high = static_cast<std::uint32_t>(std::uint64_t{doubled} * reciprocal >> 32);
    const auto quotient = static_cast<int>(high >> shift);
    return {quotient, dividend - quotient * static_cast<int>(divisor)};
  }
};

}  // namespace mygemm::layout
