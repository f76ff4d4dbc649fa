// How a step that copies an operand divides it among blocks: by entry, across rows and along K.
#pragma once

#include <cstdint>

#include "core/macros.h"

namespace mygemm {

/// The copy fits in scratch memory, so 32 bits can number its blocks.
struct OperandBlocks {
  unsigned down;  ///< Across the rows.
  unsigned deep;
  unsigned count;

  struct Position {
    unsigned entry;
    unsigned down;
    unsigned deep;
  };

  static constexpr OperandBlocks of(std::int64_t entries, std::int64_t down, std::int64_t deep) {
    return {static_cast<unsigned>(down), static_cast<unsigned>(deep),
            static_cast<unsigned>(entries * down * deep)};
  }

  /// Neighbouring blocks read neighbouring memory.
  MYGEMM_HOST_DEVICE constexpr Position locate(unsigned block, bool k_major) const {
    const unsigned entry = block / (down * deep);
    const unsigned within = block % (down * deep);
    return {entry, k_major ? within / deep : within % down,
            k_major ? within % deep : within / down};
  }
};

}  // namespace mygemm
