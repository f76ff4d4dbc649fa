// An operand's tile in shared memory, as TMA writes it and wgmma reads it.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "layout/lines.h"

namespace mygemm::layout {

/// Where the 128-byte swizzle puts 16-byte chunk `chunk` of the 128-byte line `line`. The same
/// chunk of eight neighbouring lines lands in eight different groups of banks.
MYGEMM_HOST_DEVICE constexpr int swizzled_128(int line, int chunk) {
  return line * 128 + (chunk ^ (line % 8)) * 16;
}

/// `extent` rows of A, or columns of B, by kDepth of K, in 16-bit elements. It is made of boxes, a
/// box being what one copy instruction writes: lines as long as the swizzle is wide.
///   K-major:  one box of `extent` lines, each kDepth of K.
///   MN-major: boxes side by side, each kDepth lines that cover the next part of the extent.
struct WgmmaTile {
  static constexpr int kDepth = 64;
  static constexpr int kInstructionDepth = 16;
  static constexpr int kElementBytes = 2;

  Major major;
  int extent;  ///< A multiple of 16.

  /// The widest swizzle whose boxes fill the tile exactly.
  MYGEMM_HOST_DEVICE constexpr int line_bytes() const {
    if (major == Major::k || extent % 64 == 0) return 128;
    return extent % 32 == 0 ? 64 : 32;
  }

  MYGEMM_HOST_DEVICE constexpr int line_elements() const { return line_bytes() / kElementBytes; }
  MYGEMM_HOST_DEVICE constexpr int box_lines() const { return major == Major::k ? extent : kDepth; }
  MYGEMM_HOST_DEVICE constexpr int box_bytes() const { return box_lines() * line_bytes(); }
  MYGEMM_HOST_DEVICE constexpr int bytes() const { return extent * kDepth * kElementBytes; }

  /// Bytes from the tile's start to position `mn` (a multiple of 64) and `k` (of 16).
  MYGEMM_HOST_DEVICE constexpr int offset(int mn, int k) const {
    if (major == Major::k) return mn * line_bytes() + k * kElementBytes;
    return mn / line_elements() * box_bytes() + k * line_bytes();
  }

  /// The matrix descriptor of the data at a shared-memory address. Its fields count 16 bytes.
  MYGEMM_HOST_DEVICE constexpr std::uint64_t descriptor(std::uint32_t address) const {
    const std::uint64_t start = (address & 0x3FFFF) / 16;
    const std::uint64_t between_boxes = major == Major::k ? 1 : box_bytes() / 16;
    const std::uint64_t between_eight_lines = 8 * line_bytes() / 16;
    const std::uint64_t swizzle = line_bytes() == 128 ? 1 : line_bytes() == 64 ? 2 : 3;
    return start | between_boxes << 16 | between_eight_lines << 32 | swizzle << 62;
  }
};

/// The descriptor of the data `bytes` further on. The sum cannot leave the address field, so it is
/// taken in the low word alone.
MYGEMM_HOST_DEVICE constexpr std::uint64_t moved(std::uint64_t descriptor, int bytes) {
  const std::uint32_t low =
      static_cast<std::uint32_t>(descriptor) + static_cast<std::uint32_t>(bytes) / 16;
  return descriptor >> 32 << 32 | low;
}

}  // namespace mygemm::layout
