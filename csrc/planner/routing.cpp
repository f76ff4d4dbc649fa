// Nearly everything is taken. Our eager call costs the host about half of aten's, so a short
// product gains even where its kernel is a little slower. The classes below lost on average in the
// planner's timings.
#include "planner/routing.h"

#include <algorithm>

#include "kernels/hopper/spec.h"
#include "layout/lines.h"

namespace mygemm::planner {
namespace {

/// The one integer product that PyTorch has on every GPU: torch._int_mm(x, weight.T), within its
/// rules on sizes.
bool cublas_has(const Problem& problem) {
  const auto is_k_major = [](const layout::Lines& lines) {
    return lines.vectorizable() && lines.major == layout::Major::k;
  };
  return problem.dtype() == DType::i8 && problem.d.dtype == DType::i32 && problem.m > 16 &&
         problem.n > 0 && problem.n % 8 == 0 && problem.k > 0 && problem.k % 8 == 0 &&
         is_k_major(layout::lines_of_a(problem)) && is_k_major(layout::lines_of_b(problem));
}

/// One or two waves of tiles, over a K so long that the host's time no longer counts.
bool is_deep_and_of_few_tiles(const Problem& problem) {
  const auto outputs =
      static_cast<double>(problem.batch) * static_cast<double>(problem.m * problem.n);
  return problem.structure == Structure::dense && std::min(problem.m, problem.n) > 128 &&
         outputs > 1e6 && outputs < 6e6 && outputs * static_cast<double>(problem.k) > 8e9 &&
         layout::lines_of_a(problem).vectorizable() && layout::lines_of_b(problem).vectorizable() &&
         layout::lines_of_output(problem.d, problem).vectorizable();
}

/// PyTorch has a kernel for bfloat16 alone. For the rest it waits for the offsets, and loops.
const char* reason_to_decline_groups(const Problem& problem) {
  const Problem seen = problem.cut == Cut::n ? problem.transposed() : problem;
  return problem.dtype() != DType::bf16 || hopper::cuts_between_lines(seen)
             ? nullptr
             : "wgmma cannot load groups that are cut along an operand's lines of memory";
}

/// PyTorch's kernels start sooner than ours. But its int4 one takes a quarter longer for each more
/// row, and its int8 one walks K with a thread for each output.
const char* reason_to_decline_weights(const Problem& problem) {
  const auto outputs = static_cast<double>(problem.m * problem.n);
  const bool is_short =
      problem.weight_bits() == 4
          ? (outputs + 3 * static_cast<double>(problem.n)) * static_cast<double>(problem.k) < 1e8
          : problem.k < 256 && outputs < 1e5;
  return is_short ? "PyTorch is level or ahead on so small a quantised product" : nullptr;
}

}  // namespace

bool must_route(const Problem& problem, const Options& options) {
  return (is_integer(problem.dtype()) && !cublas_has(problem)) || options.batch_invariant;
}

// Our kernel moves its sums to float32 regardless, which costs time where the Tensor Cores set the
// pace. PyTorch's grouped kernel is not cuBLAS's, and is always replaced.
const char* reason_to_decline_fast_sums(const Problem& problem) {
  constexpr std::int64_t kLeastSide = 256;
  constexpr double kLeastWork = 8e9;
  const double work = static_cast<double>(problem.m * problem.n) * static_cast<double>(problem.k);
  return !problem.grouped() && std::min(problem.m, problem.n) >= kLeastSide && work >= kLeastWork
             ? "cuBLAS is ahead on a large product with use_fast_accum"
             : nullptr;
}

const char* reason_to_decline(const Problem& problem, const Device& device,
                              const Options& options) {
  const DType dtype = problem.dtype();
  if (!device.measured) return "the kernels have not been measured on this GPU";
  if (!device.has_wgmma) return "this library was built without sm_90a code";
  if (problem.empty() || problem.k == 0) return "there is nothing to multiply";
  if (problem.quantized()) return reason_to_decline_weights(problem);
  if (problem.grouped()) return reason_to_decline_groups(problem);
  if (dtype == DType::f64 || dtype == DType::c128) {
    return "cuBLAS is level or ahead in float64 and complex128";
  }
  if (problem.m * problem.n < 8 && problem.batch * problem.m * problem.n < 8) {
    return "there is no fast kernel for a few dot products";
  }
  if (is_16_bit_float(dtype)) {
    return is_deep_and_of_few_tiles(problem)
               ? "cuBLAS is ahead on a deep, aligned product of few tiles"
               : nullptr;
  }
  const bool is_tf32 = dtype == DType::f32 && options.precision == Precision::tf32;
  if ((is_tf32 || dtype == DType::i8) && problem.k <= 64)
    return "cuBLAS is ahead in tf32 and int8 on so short a K";
  if (is_integer(dtype)) return nullptr;
  if (options.precision == Precision::ieee) return "cuBLAS is ahead on CUDA cores";
  if (dtype == DType::c64 && std::min(problem.m, problem.n) <= 64) {
    return "cuBLAS is ahead on a thin complex64 product";
  }
  return nullptr;
}

}  // namespace mygemm::planner
