// Division by a number known only at run time, as one multiplication.
#pragma once

#include <cstdint>

#include "core/math.h"

namespace mygemm::layout {

/// Exact while dividend * divisor is below 2^31.
struct SmallDivisor {
  std::uint32_t divisor;
  std::uint32_t reciprocal;  ///< 2^31 / divisor, rounded up.

  static constexpr SmallDivisor of(std::int64_t divisor) {
    return {static_cast<std::uint32_t>(divisor),
            static_cast<std::uint32_t>(ceil_div(std::int64_t{1} << 31, divisor))};
  }

  struct Result {
    int quotient;
    int remainder;
  };

  MYGEMM_HOST_DEVICE constexpr Result divide(int dividend) const {
    const auto doubled = static_cast<std::uint32_t>(2 * dividend);
    const auto quotient = static_cast<int>(std::uint64_t{doubled} * reciprocal >> 32);
    return {quotient, dividend - quotient * static_cast<int>(divisor)};
  }
};

}  // namespace mygemm::layout
