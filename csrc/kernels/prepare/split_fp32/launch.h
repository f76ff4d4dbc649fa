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
  /// By entry and row, the bits of the largest magnitude. bf16x6 records outliers only.
  std::uint32_t* peaks;
  /// By entry, its rows with outliers. Their order varies from run to run, and no result depends on
  /// it.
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
  int row_shift;  ///< From a real row to the one of the source: 1 for a complex B.
  /// With more such rows than this, the Tensor Cores leave the whole product to the repair step. It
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

/// Splits the operands into terms. Each address has room for that operand's Footprint, or is null
/// to leave it out.
PackedPair split(const Launch& launch, Scheme scheme, void* scratch_a, void* scratch_b);

/// Overwrites the rows and columns of D that have an outlier among their products, or all of D if
/// an operand has_too_many. With `mirrors`, the lower triangle serves both halves.
void repair(const Launch& launch, const PackedPair& packed, bool mirrors);

}  // namespace mygemm::split_fp32
