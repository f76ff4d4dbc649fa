// The bounds here come from products timed as a model runs them, behind one of PyTorch's kernels:
// `python -m benchmarks.sweep --separate --best 1 --within 1`. There a short product cannot start
// early, which is most of what it wins by when ours run back to back.
#include "planner/routing.h"

#include <algorithm>

#include "kernels/hopper/spec.h"
#include "kernels/simt/gemv/spec.h"
#include "kernels/simt/tiny/spec.h"
#include "layout/lines.h"
#include "planner/families.h"

namespace mygemm::planner {
namespace {

constexpr const char* kTooShort = "cuBLAS starts so short a product sooner";
constexpr double kShortest16BitUs = 10;
constexpr double kShortest32BitUs = 4.5;
constexpr double kShortestSplitFp32Us = 16;
constexpr double kShortestPingPongUs = 35;
constexpr double kShortestTriangleUs = 20;

std::int64_t narrower_side(const Problem& problem) { return std::min(problem.m, problem.n); }

std::int64_t least_extent(const Problem& problem) {
  return std::min(narrower_side(problem), problem.k);
}

std::int64_t greatest_extent(const Problem& problem) {
  return std::max({problem.m, problem.n, problem.k});
}

/// The operand order of a weight's gradient.
bool runs_mn_major(const Problem& problem) {
  return layout::lines_of_a(problem).major == layout::Major::mn &&
         layout::lines_of_b(problem).major == layout::Major::mn;
}

bool stores_vectors(const Problem& problem) {
  return layout::lines_of_output(problem.d, problem).vectorizable();
}

bool loads_vectors(const Problem& problem) {
  return layout::lines_of_a(problem).vectorizable() && layout::lines_of_b(problem).vectorizable();
}

/// Few rows times a deep weight, both in whole cache lines as a model's are.
bool is_decode(const Problem& problem) {
  const auto in_cache_lines = [](const layout::Lines& lines) {
    return lines.vectorizable() && lines.pitch * lines.element_bytes % 128 == 0;
  };
  const layout::Lines weight = layout::lines_of_b(problem);
  const int most_rows = weight.major == layout::Major::k ? 64 : 16;
  return problem.batch == 1 && problem.m <= most_rows && problem.k >= 2048 &&
         in_cache_lines(layout::lines_of_a(problem)) && in_cache_lines(weight);
}

/// An aligned product gains only where one tile's epilogue hides under the next one's multiplies.
bool hides_epilogue(const Problem& problem, const Plan& plan) {
  return plan.family == Family::wgmma &&
         hopper::kVariants[plan.schedule.variant].style == hopper::Style::ping_pong &&
         least_extent(problem) >= 512 && problem.k <= 768 &&
         plan.microseconds >= kShortestPingPongUs;
}

/// Packing a batch of small matrices costs the most beside their multiplies.
int thinnest_unaligned(const Problem& problem) {
  if (problem.batch == 1) return 128;
  return loads_vectors(problem) ? 64 : 160;
}

/// Beyond these sides cuBLAS fills enough of a tile to keep up.
const char* reason_for_tiny_matrices(const Problem& problem) {
  const bool wins = problem.dtype() != DType::c64 && problem.batch >= 10'000 &&
                    greatest_extent(problem) <= (is_16_bit_float(problem.dtype()) ? 12 : 16);
  return wins ? nullptr : "naive and tiny are known to win only on huge batches of tiny matrices";
}

const char* reason_for_16_bits(const Problem& problem, const Plan& plan) {
  const bool streams = plan.family == Family::wgmma || plan.family == Family::gemv;
  if (is_decode(problem) && streams) return nullptr;
  if (plan.microseconds < kShortest16BitUs) return kTooShort;
  if (!loads_vectors(problem) || !stores_vectors(problem)) {
    const bool is_thin = least_extent(problem) < thinnest_unaligned(problem);
    return is_thin ? "an unaligned product this thin may lose to cuBLAS" : nullptr;
  }
  return hides_epilogue(problem, plan) ? nullptr
                                       : "cuBLAS is level or ahead on such an aligned product";
}

/// cuBLAS is slow in only one operand order.
const char* reason_for_tf32(const Problem& problem) {
  const bool wins =
      problem.dtype() == DType::f32 && runs_mn_major(problem) && least_extent(problem) >= 2048;
  return wins ? nullptr : "cuBLAS is level or ahead in tf32";
}

const char* reason_for_mma_fp32(const Problem& problem) {
  if (problem.k < 1024) return "K is too short for Tensor Cores to pay in float32";
  if (narrower_side(problem) == 1) return "cuBLAS is ahead of mma on a matrix times a vector";
  return runs_mn_major(problem) ? "cuBLAS is level or ahead of mma in this operand order" : nullptr;
}

const char* reason_for_gemv(const Problem& problem, const Plan& plan) {
  const bool takes_dots = gemv::kVariants[plan.schedule.variant].major == layout::Major::k;
  return takes_dots && problem.batch == 1
             ? nullptr
             : "float32 gemv is known to win only on one K-major matrix";
}

const char* reason_for_32_bits(const Problem& problem, const Plan& plan) {
  if (plan.microseconds < kShortest32BitUs) return kTooShort;
  if (plan.family == Family::wgmma) {
    const bool is_small = least_extent(problem) < 256 || plan.microseconds < kShortestSplitFp32Us;
    return is_small ? "splitting the values of so small a product may not pay" : nullptr;
  }
  if (problem.dtype() == DType::c64) return "complex64 is known to win on wgmma only";
  if ((plan.family == Family::mma_fp32 || plan.family == Family::gemv) && !loads_vectors(problem)) {
    return "a narrow float32 product of unaligned operands may lose to cuBLAS";
  }
  if (plan.family == Family::mma_fp32) return reason_for_mma_fp32(problem);
  if (plan.family == Family::gemv) return reason_for_gemv(problem, plan);
  if (plan.family == Family::outer) {
    const bool wins = plan.microseconds >= 2 * kShortest32BitUs && stores_vectors(problem);
    return wins ? nullptr : "a short or unaligned outer product may lose to cuBLAS";
  }
  return plan.family == Family::tiled ? "cuBLAS is ahead of tiled" : nullptr;
}

/// The one integer product that PyTorch has on every GPU: torch._int_mm(x, weight.T), within its
/// rules on sizes.
bool cublas_has(const Problem& problem) {
  return problem.dtype() == DType::i8 && problem.d.dtype == DType::i32 && problem.m > 16 &&
         problem.n > 0 && problem.n % 8 == 0 && problem.k > 0 && problem.k % 8 == 0 &&
         loads_vectors(problem) && layout::lines_of_a(problem).major == layout::Major::k &&
         layout::lines_of_b(problem).major == layout::Major::k;
}

}  // namespace

bool must_route(const Problem& problem, const Options& options) {
  return (is_integer(problem.dtype()) && !cublas_has(problem)) || options.batch_invariant;
}

const char* reason_to_decline(const Problem& problem, const Device& device, const Options& options,
                              const Plan* plan) {
  const DType dtype = problem.dtype();
  if (!device.measured) return "the kernels have not been measured on this GPU";
  if (!device.has_wgmma) return "this library was built without sm_90a code";
  if (is_integer(dtype)) return nullptr;
  if (dtype == DType::f64 || dtype == DType::c128) {
    return "cuBLAS is level or ahead in float64 and complex128";
  }
  if (problem.empty() || problem.k == 0) return "there is nothing to multiply";
  if (problem.batch * problem.m * problem.n < 8) {
    return "there is no fast kernel for a few dot products";
  }
  if (plan == nullptr) return nullptr;

  if (plan->family == Family::naive || plan->family == Family::tiny ||
      greatest_extent(problem) <= tiny::kSide) {
    return reason_for_tiny_matrices(problem);
  }
  const hopper::Variant* variant = hopper_variant(*plan);
  // A small triangle is mostly diagonal, and a shallow one mostly stores: neither saves much.
  if (variant != nullptr && variant->form == hopper::Form::triangle && problem.m >= 1024 &&
      problem.k >= 512 && plan->microseconds >= kShortestTriangleUs) {
    return nullptr;
  }
  if (is_16_bit_float(dtype)) return reason_for_16_bits(problem, *plan);
  if (options.precision == Precision::tf32) return reason_for_tf32(problem);
  return reason_for_32_bits(problem, *plan);
}

}  // namespace mygemm::planner
