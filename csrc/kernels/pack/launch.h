#pragma once

#include "kernels/common/launch.h"
#include "layout/lines.h"

namespace mygemm::pack {

struct Copy {
  const void* source = nullptr;  ///< Null for an operand that stays where it is.
  layout::Lines lines{};
  /// Receives packed_lines(lines): at most kMaxScratchBytes. The padding is left undefined.
  void* destination = nullptr;
};

/// Packs one or both operands in one launch.
void launch(const Copy& a, const Copy& b, const Queue& queue);

}  // namespace mygemm::pack
