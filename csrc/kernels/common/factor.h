// A and B seen alike, so that one loader serves both. Here a line is a row of A or a column of B,
// whichever way memory runs; layout::Lines decides which way that is.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "layout/lines.h"

namespace mygemm {

struct Factor {
  std::int64_t batch_stride;
  std::int64_t line_stride;
  std::int64_t k_stride;
  int lines;  ///< M or N.
  bool k_major;

  static constexpr Factor of(const layout::Lines& memory) {
    const bool k_major = memory.major == layout::Major::k;
    return {memory.entry_stride, k_major ? memory.pitch : memory.step,
            k_major ? memory.step : memory.pitch, static_cast<int>(memory.extent()), k_major};
  }

  MYGEMM_HOST_DEVICE constexpr std::int64_t offset(std::int64_t entry, std::int64_t line,
                                                   std::int64_t k) const {
    return entry * batch_stride + line * line_stride + k * k_stride;
  }
};

}  // namespace mygemm
