#include "planner/fusion.h"

#include "kernels/hopper/spec.h"

namespace mygemm::planner {

bool should_fuse(const Problem& problem, const Device& device) {
  if (problem.empty()) return false;
  for (int variant = 0; variant < hopper::kVariantCount; ++variant) {
    if (hopper::refusal(problem, {variant}, device) == nullptr) return true;
  }
  return false;
}

}  // namespace mygemm::planner
