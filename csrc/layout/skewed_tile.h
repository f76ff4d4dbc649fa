// A 128 x 64 tile of a 16-bit operand whose lines do not start on 16-byte boundaries.
//
// TMA needs an aligned base and pitch. Lines eight apart share one misalignment, so the
// operand is read as eight interleaved matrices, one for each phase (line % 8). Each arrives as a
// box that starts at the boundary before its data and is one chunk longer. A thread then takes one
// run of 64 elements and shifts it to its place in a WgmmaTile.
#pragma once

#include "core/macros.h"
#include "layout/wgmma_tile.h"

namespace mygemm::layout {

struct SkewedTile {
  static constexpr int kExtent = 128;
  static constexpr int kDepth = 64;
  static constexpr int kPhases = 8;
  static constexpr int kRuns = 128;
  static constexpr int kRunChunks = 8;

  Major major;

  MYGEMM_HOST_DEVICE constexpr int line_elements() const {
    return (major == Major::k ? kDepth : kExtent) + 8;
  }
  MYGEMM_HOST_DEVICE constexpr int box_lines() const {
    return (major == Major::k ? kExtent : kDepth) / kPhases;
  }
  MYGEMM_HOST_DEVICE constexpr int line_bytes() const { return 2 * line_elements(); }
  MYGEMM_HOST_DEVICE constexpr int box_bytes() const { return box_lines() * line_bytes(); }
  MYGEMM_HOST_DEVICE constexpr int bytes() const { return kPhases * box_bytes(); }

  struct Run {
    int phase;
    int source;  ///< Bytes from the start of this tile to the run's first chunk.
    int line;    ///< Of the WgmmaTile, counted through its boxes.
  };

  /// Eight neighbouring runs lie on a diagonal, differing both in phase and in their line of the
  /// box. The first spreads their writes over all banks, the second their reads.
  MYGEMM_HOST_DEVICE constexpr Run run(int index) const {
    const int phase = index % kPhases;
    const int box_line = (index / kPhases + phase) % box_lines();
    const int half = index / kPhases / box_lines();  // An MN-major line holds two runs.
    return {phase, phase * box_bytes() + box_line * line_bytes() + half * kRunChunks * 16,
            half * kDepth + box_line * kPhases + phase};
  }
};

}  // namespace mygemm::layout
