// A and B seen alike, so that one loader serves both: as M or N rows by K, whichever way memory
// runs. So an operand's row `mn` is a row of A or a column of B.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "layout/lines.h"

namespace mygemm {

struct OperandView {
  std::int64_t batch_stride;
  std::int64_t mn_stride;
  std::int64_t k_stride;
  int extent;  ///< M or N.
  bool k_major;

  static constexpr OperandView of(const layout::Lines& memory) {
    const bool k_major = memory.major == layout::Major::k;
    return {memory.entry_stride, k_major ? memory.pitch : memory.step,
            k_major ? memory.step : memory.pitch, static_cast<int>(memory.extent()), k_major};
  }

  MYGEMM_HOST_DEVICE constexpr std::int64_t offset(std::int64_t entry, std::int64_t mn,
                                                   std::int64_t k) const {
    return entry * batch_stride + mn * mn_stride + k * k_stride;
  }
};

}  // namespace mygemm
