// The steps before and after a plan's kernel, and what they do to the problem on its way there.
#pragma once

#include <cstdint>
#include <optional>

#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"

namespace mygemm::planner {

/// Folds the batch into M where all entries share B and the other matrices' entries lie one below
/// the other. Every plan is for the folded problem.
Problem fold_batch(const Problem& problem);

/// Adds the steps that the plan's kernel cannot do without. Packing is a choice, made before.
/// `problem` has been folded, and transposed if the plan says so.
void add_needed_steps(const Problem& problem, const Options& options, Plan& plan);

Problem first_panel(const Problem& problem, const Plan& plan);

/// The panel with the sums in scratch memory as its D, if the plan has a finishing step.
Problem before_finish(const Problem& panel, const Plan& plan);

/// That, with the prepared operands: the panel as the kernel sees it in its first pass.
Problem kernel_problem(const Problem& panel, const Plan& plan);

/// Scratch memory holds these three parts in this order, each a multiple of 256 bytes. They are
/// doubles because a plan that is yet to be refused may ask for more than 64 bits can count.
struct ScratchParts {
  double a = 0;
  double b = 0;
  double sums = 0;

  double total() const { return a + b + sums; }
};

ScratchParts scratch_parts(const Problem& panel, const Plan& plan);

/// Sets the plan's panels and scratch memory. False if no panel needs as little as `limit`. Cutting
/// K changes the order of summation, so the caller may prescribe `panel_k`. Otherwise it is cut
/// only where the copies grow with it even for one tile.
bool fit_panels(const Problem& problem, std::int64_t limit, std::optional<std::int64_t> panel_k,
                Plan& plan);

}  // namespace mygemm::planner
