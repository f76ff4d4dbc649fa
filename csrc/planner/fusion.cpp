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

/// A product with extras cannot split K, which a deep one of few tiles must to fill the GPU. The
/// passes that exponentials save outweigh that.
bool is_better_split(const Problem& problem, const Device& device) {
  constexpr int kLeastDepth = 2048;
  constexpr int kOutputsPerSm = 64 * 128;
  return !problem.grouped() && problem.epilogue != EpilogueKind::exponential &&
         problem.k > kLeastDepth &&
         problem.m * problem.n < std::int64_t{kOutputsPerSm} * device.sm_count;
}

}  // namespace

bool should_fuse(const Problem& problem, const Device& device) {
  if (problem.empty() || is_better_split(problem, device) ||
      (problem.gathers_a && is_better_copied(problem)))
    return false;
  for (int variant = 0; variant < hopper::kVariantCount; ++variant) {
    if (hopper::refusal(problem, {variant}, device) == nullptr) return true;
  }
  return false;
}

}  // namespace mygemm::planner
