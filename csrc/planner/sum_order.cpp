#include "planner/sum_order.h"

#include <algorithm>

#include "kernels/prepare/convert/spec.h"
#include "kernels/simt/gemv/spec.h"
#include "kernels/simt/tiny/spec.h"
#include "kernels/sm80/mma/spec.h"
#include "kernels/sm80/mma_direct/spec.h"
#include "kernels/sm80/mma_fp32/spec.h"
#include "planner/rates.h"

namespace mygemm::planner {
namespace {

constexpr int form_of(split_fp32::Scheme scheme, int teams = 1) {
  return static_cast<int>(scheme) << 8 | teams;
}

int form_of(const Plan& plan, const Device& device) {
  const int variant = plan.schedule.variant;
  if (plan.family == Family::gemv) return variant;
  if (plan.family == Family::mma_direct) return mma_direct::kVariants[variant].warps;
  if (plan.family == Family::mma_fp32) {
    return form_of(mma_fp32::kVariants[variant].scheme, mma_fp32::kVariants[variant].teams);
  }
  if (const auto scheme = scheme_of(plan)) return form_of(*scheme);
  // In Turing's code mma adds 8 terms at a time. A later GPU translates its wmma to add 16.
  const bool translated = device.code_capability < 80 && device.capability >= 80;
  return plan.family == Family::wmma && translated ? 1 : 0;
}

/// Enough slices that even one row makes `blocks` blocks. With many rows each slice is another pass
/// over D, so none is shorter than `shortest`. The GPU's own size must not count, since a carve-out
/// changes it.
int slices_to_fill(const Problem& problem, int blocks, int tile_n, int shortest) {
  const std::int64_t slices = std::min(blocks / ceil_div(problem.n, tile_n), problem.k / shortest);
  return static_cast<int>(std::max<std::int64_t>(slices, 1));
}

SumOrder order_of_dot_products(const Problem& problem) {
  constexpr int kLongSlice = 8192;
  const bool is_long = problem.k >= kLongSlice / 2;
  return {Summation::across_lanes, is_long ? gemv::kOrderedByBlock : gemv::kOrderedByWarp,
          slices_to_fill(problem, 256, gemv::kMaxRows, kLongSlice), 0,
          is_complex(problem.dtype()) && problem.structure != Structure::symmetric};
}

SumOrder order_on_tensor_cores(const Problem& problem, DType dtype) {
  if (!is_16_bit_float(dtype)) {
    return {Summation::tensor_core, 0, slices_to_fill(problem, 264, 64, 512)};
  }
  // A narrow and deep product (a router, a low-rank adapter) is worth shorter slices.
  const int least = problem.n <= 256 && problem.k >= 4096 ? 4 : 1;
  return {Summation::tensor_core, 0, std::max(slices_to_fill(problem, 128, 32, 8192), least)};
}

bool sums_on_tensor_cores(DType dtype, const Device& device, Precision precision) {
  return mma::takes(dtype) && device.code_capability >= mma::least_capability(dtype) &&
         (dtype != DType::f32 || precision == Precision::tf32);
}

bool gains_by_splitting(DType dtype, const Device& device, Precision precision) {
  return dtype == DType::f32 && precision != Precision::ieee &&
         device.code_capability >= mma_fp32::kLeastCapability &&
         split_fp32_rate(device) > 6 * cuda_core_rate(dtype, device);
}

/// No size may count, since any axis may be the one that other groups lengthen.
SumOrder order_of_groups(DType dtype, const Device& device, Precision precision) {
  if (is_8_bit_float(dtype)) return {Summation::promoted};
  if (dtype != DType::f64 && sums_on_tensor_cores(dtype, device, precision))
    return {Summation::tensor_core};
  if (!gains_by_splitting(dtype, device, precision)) return {Summation::in_order};
  return {Summation::short_sums, form_of(split_fp32::Scheme::bf16x6)};
}

SumOrder order_of_weights(const Problem& problem, const Device& device) {
  if (!device.has_wgmma) return {Summation::across_warps, mma_direct::kDecodingWarps};
  const int slices = problem.grouped() ? 1 : slices_to_fill(problem, 128, 128, 1024);
  return {Summation::tensor_core, 0, std::min(slices, 4)};
}

}  // namespace

SumOrder order_of(const Plan& plan, const Problem& problem, const Device& device) {
  const hopper::Variant* variant = hopper_variant(plan);
  const bool promotes = variant != nullptr && variant->promotes();
  // A complex multiply-add treats its factors differently.
  return {promotes ? Summation::promoted : rules_of(plan.family).summation, form_of(plan, device),
          plan.schedule.splits, plan.panel_k == problem.k ? 0 : plan.panel_k,
          plan.transpose && is_complex(problem.dtype())};
}

SumOrder invariant_order(const Problem& problem, const Device& device, Precision precision) {
  if (problem.quantized()) return order_of_weights(problem, device);
  if (problem.grouped()) return order_of_groups(problem.dtype(), device, precision);
  const bool is_fp8 = is_8_bit_float(problem.dtype());
  const bool needs_copies = is_fp8 || problem.is_mixed();
  // This mode cannot cut copies along K. Beyond this depth those of one panel pass the limit on
  // scratch memory, which leaves the naive kernel.
  constexpr std::int64_t kDeepestCopy = 1'000'000;
  // A row this short may be one of a huge batch of tiny matrices.
  const bool may_be_tiny = problem.n <= tiny::kSide && problem.k <= tiny::kSide;
  if (problem.k == 0 || (needs_copies && problem.k > kDeepestCopy)) return {Summation::in_order};
  if (is_fp8 && device.has_wgmma) return {Summation::promoted};
  if (may_be_tiny) return {Summation::in_order};
  if (problem.n <= gemv::kMaxRows && problem.k > 128 && !needs_copies) {
    return order_of_dot_products(problem);
  }

  const DType dtype = is_fp8 ? DType::f16 : problem.compute_dtype();
  if (sums_on_tensor_cores(dtype, device, precision)) return order_on_tensor_cores(problem, dtype);
  const int splits = slices_to_fill(problem, 264, 128, 256);
  const bool splits_float32 = gains_by_splitting(dtype, device, precision) && problem.k >= 64 &&
                              problem.k <= kMaxTiledExtent;
  if (splits_float32) return {Summation::short_sums, form_of(split_fp32::Scheme::bf16x6), splits};
  return {Summation::in_order, 0, splits};
}

}  // namespace mygemm::planner
