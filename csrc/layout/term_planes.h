// An operand cut into terms, as it lies in scratch memory and then in shared memory.
//
// The outermost index is the step of 32 along K, and then come groups of eight rows. So any tile's
// stage, with all its terms, is one run of bytes that is copied as it is.
//
// A group is made of core matrices, eight rows by a chunk of 8 of K, in the order of chunks and
// then of slots, one for each 16-bit term. They are not swizzled, so that the two which an
// instruction reads may lie any distance apart.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "core/problem.h"
#include "layout/wgmma_tile.h"

namespace mygemm::layout {

struct TermPlanes {
  static constexpr int kDepth = 32;
  static constexpr int kGroupRows = 8;
  static constexpr int kChunks = kDepth * 2 / kVectorBytes;

  int terms;

  MYGEMM_HOST_DEVICE constexpr int group_bytes() const {
    return terms * kGroupRows * kChunks * kVectorBytes;
  }

  /// Of one step of `extent` rows, a multiple of kGroupRows.
  MYGEMM_HOST_DEVICE constexpr int bytes(int extent) const {
    return extent / kGroupRows * group_bytes();
  }

  /// Within a step, of the 16-byte chunk `chunk` of a row.
  MYGEMM_HOST_DEVICE constexpr int offset(int mn, int slot, int chunk) const {
    return mn / kGroupRows * group_bytes() +
           ((chunk * terms + slot) * kGroupRows + mn % kGroupRows) * kVectorBytes;
  }

  /// wgmma's descriptor of the groups from a shared-memory address on. It has yet to go through
  /// `pair`.
  MYGEMM_HOST_DEVICE constexpr std::uint64_t descriptor(std::uint32_t address) const {
    return (address & 0x3FFFF) / 16 | std::uint64_t{static_cast<unsigned>(group_bytes()) / 16}
                                          << 32;
  }

  /// For an instruction that reads one core matrix, and then the one `apart` slots further on.
  MYGEMM_HOST_DEVICE constexpr std::uint64_t pair(std::uint64_t descriptor, int slot, int chunk,
                                                  int apart) const {
    // That distance is the field above the address.
    return moved(descriptor, offset(0, slot, chunk) + (offset(0, apart, 0) << 16));
  }
};

}  // namespace mygemm::layout
