// The bounds here come from products timed as a model runs them, behind one of PyTorch's kernels:
// `python -m benchmarks.sweep --separate --best 1 --within 1`. There a short product cannot start
// early, which is most of what it wins by when ours run back to back.
#include "planner/routing.h"

#include <algorithm>

#include "layout/lines.h"

namespace mygemm::planner {
namespace {

constexpr const char* kTooShort = "cuBLAS starts so short a product sooner";

std::int64_t narrower_side(const Problem& problem) { return std::min(problem.m, problem.n); }

const char* reason_for_16_bits(const Problem& problem, const Plan& plan) {
  constexpr double kShortestUs = 10;
  const bool loads_vectors =
      layout::lines_of_a(problem).vectorizable() && layout::lines_of_b(problem).vectorizable();
  const bool streams = narrower_side(problem) <= 128 && problem.k >= 2048;
  if (loads_vectors && streams) return nullptr;
  if (plan.microseconds < kShortestUs) return kTooShort;
  if (!loads_vectors || !layout::lines_of_output(problem.d, problem).vectorizable()) {
    const bool is_sliver = std::min(narrower_side(problem), problem.k) < 32;
    return is_sliver ? "an unaligned product this thin may lose to cuBLAS" : nullptr;
  }
  const bool hides_epilogue = narrower_side(problem) >= 512 && problem.k <= 1024;
  return hides_epilogue ? nullptr : "cuBLAS is level or ahead on such an aligned product";
}

/// cuBLAS is slow in only one operand order, that of a weight's gradient.
const char* reason_for_tf32(const Problem& problem) {
  const bool runs_across_k = layout::lines_of_a(problem).major == layout::Major::mn &&
                             layout::lines_of_b(problem).major == layout::Major::mn;
  const bool is_large = std::min(narrower_side(problem), problem.k) >= 2048;
  return problem.dtype() == DType::f32 && runs_across_k && is_large
             ? nullptr
             : "cuBLAS is level or ahead in tf32";
}

const char* reason_for_32_bits(const Problem& problem, const Plan& plan) {
  constexpr double kShortestUs = 4.5;
  if (plan.microseconds < kShortestUs) return kTooShort;
  if (plan.family == Family::pieces) {
    const bool is_thin = std::min(narrower_side(problem), problem.k) < 256;
    return is_thin ? "cutting so thin a product into pieces may not pay" : nullptr;
  }
  if (problem.dtype() == DType::c64) return "complex64 is known to win on wgmma only";
  if (plan.family == Family::tiled && problem.batch == 1) return "cuBLAS is ahead of tiled";
  return nullptr;
}

}  // namespace

bool must_route(const Problem& problem, const Options& options) {
  return is_integer(problem.dtype()) || options.batch_invariant;
}

const char* reason_to_decline(const Problem& problem, const Device& device, const Options& options,
                              const Plan* plan) {
  const DType dtype = problem.dtype();
  if (device.capability != 90) return "the kernels have not been measured on this GPU";
  if (!device.has_wgmma) return "this library was built without sm_90a code";
  if (dtype == DType::f64 || dtype == DType::c128) {
    return "cuBLAS is level or ahead in float64 and complex128";
  }
  if (problem.empty() || problem.k == 0) return "there is nothing to multiply";
  if (problem.batch == 1 && problem.m == 1 && problem.n == 1) {
    return "there is no fast kernel for one dot product";
  }
  if (plan == nullptr) return nullptr;

  if (plan->family == Family::naive) return "the best plan is the naive kernel";
  if (plan->family == Family::tiny && dtype != DType::c64) return nullptr;
  if (is_16_bit_float(dtype)) return reason_for_16_bits(problem, *plan);
  if (options.precision == Precision::tf32) return reason_for_tf32(problem);
  return reason_for_32_bits(problem, *plan);
}

}  // namespace mygemm::planner
