// A result keeps its bits as long as its sums keep their order. So the planner can promise bits and
// still choose freely, among the plans that follow one order. Batch invariance fixes that order
// from what a row's own computation has. A call that is short of memory takes it from its usual
// plan.
#pragma once

#include <cstdint>
#include <tuple>

#include "core/device.h"
#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"
#include "planner/families.h"

namespace mygemm::planner {

struct SumOrder {
  Summation summation;
  int form = 0;  ///< Tells apart the variants of one Summation that do differ.
  int splits = 1;
  std::int64_t panel_k = 0;  ///< 0 if K is not cut into panels.
  bool transposed = false;   ///< Set only where it changes the bits.

  bool operator==(const SumOrder& other) const {
    return std::tie(summation, form, splits, panel_k, transposed) ==
           std::tie(other.summation, other.form, other.splits, other.panel_k, other.transposed);
  }
};

SumOrder order_of(const Plan& plan, const Problem& problem, const Device& device);

/// Reads nothing of `problem` but its dtypes, N and K; of a grouped one, not even those sizes.
SumOrder invariant_order(const Problem& problem, const Device& device, Precision precision);

}  // namespace mygemm::planner
