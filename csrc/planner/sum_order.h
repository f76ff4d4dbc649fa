// Batch invariance: a row of D keeps its bits as long as its sum keeps its order. So the order is
// fixed from what a row's own computation has (dtype, N, K), and the planner is left free to choose
// among the plans that follow it.
#pragma once

#include "core/device.h"
#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"
#include "planner/families.h"

namespace mygemm::planner {

struct SumOrder {
  Summation summation;
  int splits;
  bool wmma_differs = false;

  bool followed_by(const Plan& plan) const {
    if (wmma_differs && plan.family == Family::wmma) return false;
    return rules_of(plan.family).summation == summation && plan.schedule.splits == splits;
  }
};

/// Reads nothing of `problem` but its dtype, N and K.
SumOrder invariant_order(const Problem& problem, const Device& device, Precision precision);

}  // namespace mygemm::planner
