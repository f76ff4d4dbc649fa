// The few plans that are worth weighing for a problem: those that ran fastest on similar shapes.
//
// The timed shapes are divided into regions, each with its shortlist. That makes planning quick.
// benchmarks/fit writes the table.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"

namespace mygemm::planner {

/// Where a problem lies. Those of two kinds have nothing in common.
struct Place {
  /// The number format, and which of the operands are aligned.
  int kind;
  /// The logarithms of the batch, M, N and K; the order of A and of B, and whether D is aligned.
  /// A unit is as far as doubling a size.
  std::array<float, 7> coordinates;
};

/// `problem` has been folded, and is not empty. Nothing if it has a layout that was never timed.
std::optional<Place> place_of(const Problem& problem, Precision precision);

struct Nominee {
  Plan plan;  ///< Its variant, and the steps that are a choice, but for multicast.
  /// For a plan that splits K through scratch: the waves of blocks that the slices make.
  double waves;
};

/// Null if nothing near was timed.
const std::vector<Nominee>* shortlist_at(const Place& place);

}  // namespace mygemm::planner
