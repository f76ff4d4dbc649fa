#include "planner/fusion.h"

#include <iterator>

#include "kernels/hopper/spec.h"
#include "kernels/sm80/mma_direct/spec.h"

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

bool hopper_takes(const Problem& problem, const Device& device) {
  for (int variant = 0; variant < hopper::kVariantCount; ++variant) {
    if (hopper::refusal(problem, {variant}, device) == nullptr) return true;
  }
  return false;
}

bool mma_direct_takes(const Problem& problem, const Device& device) {
  for (int variant = 0; variant < static_cast<int>(std::size(mma_direct::kVariants)); ++variant) {
    if (mma_direct::refusal(problem, {variant}, device) == nullptr) return true;
  }
  return false;
}

/// Each row of tiles decodes the weight anew. With many, it is faster to write it out once.
bool should_decode(const Problem& problem, const Device& device, const Options& options) {
  const int most_rows_of_wgmma = problem.weight_bits() == 4 ? 4096 : 512;
  constexpr int kMostRowsOfMma = 96;
  if (!options.kernel.empty()) return true;
  if (device.has_wgmma) {
    return (options.batch_invariant || problem.m <= most_rows_of_wgmma * problem.batch) &&
           hopper_takes(problem.transposed(), device);
  }
  return !problem.grouped() && mma_direct_takes(problem, device) &&
         (options.batch_invariant || problem.m <= kMostRowsOfMma);
}

/// Where K is cut, the short sums of a group start where the groups before it happen to end.
bool should_scale(const Problem& problem, const Device& device, const Options& options) {
  if (!options.kernel.empty()) return true;
  if (!problem.grouped()) return device.has_wgmma;
  return !(options.batch_invariant && problem.cut == Cut::k) &&
         hopper_takes(problem.cut == Cut::n ? problem.transposed() : problem, device);
}

}  // namespace

bool should_fuse(const Problem& problem, const Device& device, const Options& options) {
  if (problem.empty()) return false;
  if (problem.quantized()) return should_decode(problem, device, options);
  if (problem.scaled()) return should_scale(problem, device, options);
  // An epilogue takes sums that are not yet rounded, and so gives other bits than a pass. Whether
  // it is used depends on the rows and the alignment, which in the invariant mode nothing may.
  if (options.batch_invariant && (problem.gated() || problem.has_extras())) return false;
  return !is_better_split(problem, device) && !(problem.gathers_a && is_better_copied(problem)) &&
         hopper_takes(problem, device);
}

}  // namespace mygemm::planner
