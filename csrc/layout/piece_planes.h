// An operand cut into pieces, as it lies in scratch memory and then in shared memory.
//
// The outermost index is the step of 32 along K, then come groups of eight lines, then the pieces.
// One piece of one group is exactly one period of wgmma's swizzle. So any tile's stage, with all
// its pieces, is one run of bytes that is copied as it is.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "core/problem.h"

namespace mygemm::layout {

struct PiecePlanes {
  static constexpr int kDepth = 32;
  static constexpr int kGroupLines = 8;
  /// What one instruction takes of each line: 16 of K in 16-bit pieces, 8 in tf32.
  static constexpr int kInstructionBytes = 32;

  int pieces;
  int piece_bytes;  ///< 2 or 4.

  MYGEMM_HOST_DEVICE constexpr int line_bytes() const { return kDepth * piece_bytes; }
  MYGEMM_HOST_DEVICE constexpr int plane_bytes() const { return kGroupLines * line_bytes(); }
  MYGEMM_HOST_DEVICE constexpr int group_bytes() const { return pieces * plane_bytes(); }

  /// Of one step of `lines` lines, a multiple of kGroupLines.
  MYGEMM_HOST_DEVICE constexpr int bytes(int lines) const {
    return lines / kGroupLines * group_bytes();
  }

  /// Within a step, of the 16-byte chunk `chunk` of a line. The swizzle is as wide as a line.
  MYGEMM_HOST_DEVICE constexpr int offset(int line, int piece, int chunk) const {
    const int line_start = line % kGroupLines * line_bytes();
    return line / kGroupLines * group_bytes() + piece * plane_bytes() + line_start +
           (chunk ^ line_start / 128) * kVectorBytes;
  }

  /// wgmma's descriptor of the first piece of the groups from a shared-memory address on.
  MYGEMM_HOST_DEVICE constexpr std::uint64_t descriptor(std::uint32_t address) const {
    const std::uint64_t start = (address & 0x3FFFF) / 16;
    const std::uint64_t between_groups = group_bytes() / 16;
    const std::uint64_t swizzle = line_bytes() == 128 ? 1 : 2;
    return start | std::uint64_t{1} << 16 | between_groups << 32 | swizzle << 62;
  }
};

}  // namespace mygemm::layout
