#include "planner/fusion.h"

#include "kernels/hopper/spec.h"

namespace mygemm::planner {
namespace {

/// Gathering slows every tile a little, and a copy is made once for a whole row of tiles. With few
/// rows to a group, the time goes on reading the weights either way.
bool is_better_copied(const Problem& problem) {
  constexpr int kLeastColumns = 8192;
  constexpr int kLeastAverage = 256;
  return problem.n * (problem.gated() ? 2 : 1) >= kLeastColumns &&
         problem.cut_extent() >= kLeastAverage * problem.batch;
}

}  // namespace

bool should_fuse(const Problem& problem, const Device& device) {
  if (problem.empty() || (problem.gathers_a && is_better_copied(problem))) return false;
  for (int variant = 0; variant < hopper::kVariantCount; ++variant) {
    if (hopper::refusal(problem, {variant}, device) == nullptr) return true;
  }
  return false;
}

}  // namespace mygemm::planner
