// The steps before and after the product of pieces.
#pragma once

#include <cstdint>

#include "kernels/common/launch.h"
#include "kernels/pieces/spec.h"

namespace mygemm::pieces {

/// What is known about an operand's lines. The first three parts are neighbours in memory.
struct Ledger {
  std::uint32_t* odd_total;
  std::uint32_t* odd_counts;  ///< By entry.
  /// By entry and line, the bits of the largest magnitude. bf16x6 records odd ones only.
  std::uint32_t* peaks;
  /// By entry, its odd lines. Their order varies from run to run, and no result depends on it.
  std::uint32_t* odd_lines;
};

/// One operand in scratch memory, which is small enough for 32-bit offsets.
struct Packed {
  unsigned char* planes;  ///< Null for an operand that is read in place.
  Ledger ledger;
  int pieces;
  int entries;
  int source_lines;
  int groups;
  int steps;
  /// With more odd lines than this, the Tensor Cores leave the whole product to the repair step. It
  /// is 0 if C is D, since that step could not read C again.
  std::uint32_t most_odd;

  MYGEMM_HOST_DEVICE bool too_odd() const { return *ledger.odd_total > most_odd; }

  /// One ledger entry serves a whole batch that shares the operand.
  MYGEMM_HOST_DEVICE int ledger_entry(int entry) const { return entries == 1 ? 0 : entry; }
  MYGEMM_HOST_DEVICE std::uint32_t& peak(int entry, int line) const {
    return ledger.peaks[ledger_entry(entry) * source_lines + line];
  }
};

struct PackedPair {
  Packed a;
  Packed b;
};

/// Cuts the operands into pieces. Each address has room for that operand's Footprint.
PackedPair split(const Launch& launch, void* scratch_a, void* scratch_b);

/// Overwrites the rows and columns of D that have an odd value among their terms. If an operand is
/// too_odd, computes all of D.
void repair(const Launch& launch, const PackedPair& packed);

}  // namespace mygemm::pieces
