// What a plan does to a problem on its way to the kernel. The planner prices these steps and the
// runtime carries them out, both through the functions here.
#pragma once

#include <cstdint>
#include <optional>

#include "core/plan.h"
#include "core/problem.h"

namespace mygemm::planner {

/// Folds the batch into M where all entries share B and the other matrices' entries lie one below
/// the other. Every plan is for the folded problem.
Problem fold_batch(const Problem& problem);

/// The first panel of a problem that has been folded, and transposed if the plan says so.
Problem first_panel(const Problem& problem, const Plan& plan);

/// Whether the family takes the problem only through the convert step. Its copies are the packed
/// parts of scratch memory.
bool converts(const Problem& panel, const Plan& plan);

/// Whether the family takes wide integers only as products of their bytes, one for each position.
/// Their planes are the packed parts of scratch memory.
bool cuts_into_bytes(const Problem& panel, const Plan& plan);

/// Whether the kernel reads that operand from a copy by the pack or the bytes step.
bool copies_a(const Problem& panel, const Plan& plan);
bool copies_b(const Problem& panel, const Plan& plan);

/// How many products the kernel computes of each panel.
int positions(const Problem& panel, const Plan& plan);

/// Whether the reduce kernel finishes the product: for a split K, for bytes, to mirror it, or for
/// an epilogue that the family's kernel lacks.
bool ends_in_reduce(const Problem& panel, const Plan& plan);

/// The panel as the kernel sees it: with packed or converted operands, and with the partial sums as
/// its D if they meet in scratch memory. For bytes it is the product of position 0.
Problem kernel_problem(const Problem& panel, const Plan& plan);

/// Scratch memory holds these three parts in this order, each a multiple of 256 bytes. They are
/// doubles because a plan that is yet to be refused may ask for more than 64 bits can count.
struct ScratchParts {
  double packed_a = 0;
  double packed_b = 0;
  double partial_sums = 0;

  double total() const { return packed_a + packed_b + partial_sums; }
};

ScratchParts scratch_parts(const Problem& panel, const Plan& plan);

/// Sets the plan's panel sizes and scratch_bytes. False if no panel needs as little as `limit`.
/// Cutting K changes the order of summation, so the caller may prescribe `panel_k`. Otherwise only
/// integers and a family with Steps::k_panels have it cut.
bool fit_panels(const Problem& problem, std::int64_t limit, std::optional<std::int64_t> panel_k,
                Plan& plan);

}  // namespace mygemm::planner
