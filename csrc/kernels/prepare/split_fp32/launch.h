// The steps before and after the product of terms.
#pragma once

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/prepare/split_fp32/spec.h"

namespace mygemm::split_fp32 {

/// What is known about an operand's rows. The first three parts are neighbours in memory.
struct Ledger {
  std::uint32_t* outlier_total;
  std::uint32_t* outlier_counts;  ///< By entry.
  /// By entry and row, the bits of the largest magnitude. bf16x6 records odd ones only.
  std::uint32_t* peaks;
  /// By entry, its odd rows. Their order varies from run to run, and no result depends on it.
  std::uint32_t* outlier_rows;
};

/// One operand in scratch memory, which is small enough for 32-bit offsets.
struct Packed {
  unsigned char* planes;  ///< Null for an operand that is read in place.
  Ledger ledger;
  int terms;
  int entries;
  int source_extent;
  int groups;
  int steps;
  /// With more odd rows than this, the Tensor Cores leave the whole product to the repair step. It
  /// is 0 if C is D, since that step could not read C again.
  std::uint32_t most_outliers;

  MYGEMM_HOST_DEVICE bool has_too_many() const { return *ledger.outlier_total > most_outliers; }

  /// One ledger entry serves a whole batch that shares the operand.
  MYGEMM_HOST_DEVICE int ledger_entry(int entry) const { return entries == 1 ? 0 : entry; }
  MYGEMM_HOST_DEVICE std::uint32_t& peak(int entry, int mn) const {
    return ledger.peaks[ledger_entry(entry) * source_extent + mn];
  }
};

struct PackedPair {
  Packed a;
  Packed b;
};

/// Cuts the operands into terms. Each address has room for that operand's Footprint.
PackedPair split(const Launch& launch, void* scratch_a, void* scratch_b);

/// Overwrites the rows and columns of D that have an odd value among their products. If an operand
/// is has_too_many, computes all of D.
void repair(const Launch& launch, const PackedPair& packed);

}  // namespace mygemm::split_fp32
