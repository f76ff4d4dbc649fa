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

/// `extent` rows of A, or columns of B, by 128 bytes of K. It is made of boxes, a box being what
/// one copy instruction writes: lines as long as the swizzle is wide.
///   K-major:  one box of `extent` lines.
///   MN-major: boxes side by side, each depth() lines that cover the next part of the extent.
struct WgmmaTile {
  static constexpr int kDepthBytes = 128;
  /// An instruction takes 32 bytes of K.
  static constexpr int kInstructions = 4;

  Major major;
  int extent;  ///< A multiple of 16.
  int element_bytes = 2;

  MYGEMM_HOST_DEVICE constexpr int depth() const { return kDepthBytes / element_bytes; }

  /// The widest swizzle whose boxes fill the tile exactly.
  MYGEMM_HOST_DEVICE constexpr int line_bytes() const {
    if (major == Major::k || extent * element_bytes % 128 == 0) return 128;
    return extent * element_bytes % 64 == 0 ? 64 : 32;
  }

  MYGEMM_HOST_DEVICE constexpr int line_elements() const { return line_bytes() / element_bytes; }
  MYGEMM_HOST_DEVICE constexpr int box_lines() const {
    return major == Major::k ? extent : depth();
  }
  MYGEMM_HOST_DEVICE constexpr int box_bytes() const { return box_lines() * line_bytes(); }
  MYGEMM_HOST_DEVICE constexpr int bytes() const { return extent * kDepthBytes; }

  /// Bytes from the tile's start to position `mn`, a multiple of 64, and an instruction's first
  /// `k`.
  MYGEMM_HOST_DEVICE constexpr int offset(int mn, int k) const {
    if (major == Major::k) return mn * line_bytes() + k * element_bytes;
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

/// The descriptor of the data `bytes` further on, or back. The sum cannot leave the address field,
/// so it is taken in the low word alone.
MYGEMM_HOST_DEVICE constexpr std::uint64_t moved(std::uint64_t descriptor, int bytes) {
  const std::uint32_t low =
      static_cast<std::uint32_t>(descriptor) + static_cast<std::uint32_t>(bytes >> 4);
  return descriptor >> 32 << 32 | low;
}

}  // namespace mygemm::layout
