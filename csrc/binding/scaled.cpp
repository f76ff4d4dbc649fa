#include "binding/scaled.h"

#include <ATen/ops/arange.h>

#include "binding/backend.h"
#include "binding/describe.h"
#include "binding/fused_product.h"
#include "binding/linear.h"
#include "binding/scales.h"
#include "binding/settings.h"
#include "planner/fusion.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

/// A's leading dimensions, which no kernel has.
bool folds_batch(const Call& call) { return call.a.dim() > 2 && !call.is_grouped(); }

/// Hands `run` the call with those folded into M. If B has them too, they become equal groups.
template <class Run>
auto with_batch_folded(const Call& call, const Run& run) {
  if (!folds_batch(call)) return run(call);
  const ScaledOperand a = ScaledOperand::a_of(call);
  // An entry's squares start at its own first row, which in the folded A may be any.
  const Tensor scale_a =
      has_block_scales(call) ? as_matrix(a.line_block_scales()) : a.packed_line_scales().flatten();
  const Tensor rows = as_matrix(call.a);
  if (call.b.dim() == 2)
    return run(scaled_call(rows, call.b, scale_a, call.scale_b, call.c, call.keywords));
  const std::int64_t m = larger<std::int64_t>(call.a.size(1), 1);
  const Tensor offs = at::arange(m, m * (call.a.size(0) + 1), m, call.a.options().dtype(at::kInt));
  return run(scaled_grouped_call(rows, call.b, scale_a, call.scale_b, offs, call.keywords));
}

/// Hands `run` the call with its tensors as the kernels read them. The planner packs the operands
/// of a dense product itself.
template <class Run>
auto with_kernel_layouts(const Call& call, const Run& run) {
  const bool in_blocks = has_block_scales(call);
  const Tensor scale_a = in_blocks ? call.scale_a : ScaledOperand::a_of(call).packed_line_scales();
  const Tensor scale_b = in_blocks ? call.scale_b : ScaledOperand::b_of(call).packed_line_scales();
  if (!call.is_grouped())
    return run(scaled_call(call.a, call.b, scale_a, scale_b, call.c, call.keywords));
  return run(scaled_grouped_call(with_aligned_rows(call.a), with_aligned_rows(call.b.mT()).mT(),
                                 scale_a, scale_b, call.offs.contiguous(), call.keywords));
}

/// In float32, whatever PyTorch's TF32 setting. Scales by line go to the operands, unless K is cut:
/// then each group has its own, and they go to its result.
Tensor multiply_dequantized(const Call& call) {
  const ScaledOperand a = ScaledOperand::a_of(call);
  const ScaledOperand b = ScaledOperand::b_of(call);
  const bool in_blocks = has_block_scales(call);
  const bool scales_result = !in_blocks && call.cut() == Cut::k;
  const auto values = [&](const Tensor& operand, const ScaledOperand& scaled) {
    if (in_blocks) return scaled.dequantized_blocks();
    return scales_result ? operand.to(at::kFloat)
                         : operand.to(at::kFloat).mul_(scaled.line_scales());
  };
  const Tensor wide[] = {values(call.a, a), values(call.b, b)};
  const Keywords exact{{}, keyword_for(Precision::fp32), {}};
  Tensor result = call.is_grouped()
                      ? multiply(grouped_call(wide[0], wide[1], call.offs, kNoTensor, exact))
                      : multiply({Operator::mm, wide[0], wide[1], exact});
  if (scales_result) result.mul_(a.line_scales()).mul_(b.line_scales());
  if (call.has_c()) result.add_(call.c);
  return result.to(call.out_dtype());
}

Problem problem_as_it_lies(const Call& call) { return problem_of(call, factors_of(call)); }

}  // namespace

bool dequantizes([[maybe_unused]] const Call& call, const Problem& problem) {
  if (!problem.has_block_scales() && !problem.grouped()) return false;
  if constexpr (kHasCuda) {
    if (call.a.is_cuda())
      return !planner::should_fuse(problem, known_gpu(call.a.device()), options_of(call));
  }
  return true;
}

Problem scaled_problem(const Call& call) {
  const Tensor outlines[] = {outline_of(call.a), outline_of(call.b), outline_of(call.scale_a),
                             outline_of(call.scale_b), outline_of(call.offs)};
  const auto& [a, b, scale_a, scale_b, offs] = outlines;
  return with_batch_folded(
      {call.op, a, b, call.keywords, call.c, kUnit, kUnit, Activation::none, scale_a, scale_b,
       Structure::dense, offs},
      [](const Call& folded) { return with_kernel_layouts(folded, problem_as_it_lies); });
}

Tensor multiply_scaled(const Call& call, const Tensor& out) {
  if (folds_batch(call) && out.defined()) return out.copy_(multiply_scaled(call, kNoTensor));
  const auto run = [&out](const Call& ready) {
    if (!dequantizes(ready, problem_as_it_lies(ready))) return multiply_on_device(ready, out);
    return out.defined() ? out.copy_(multiply_dequantized(ready)) : multiply_dequantized(ready);
  };
  Tensor result =
      with_batch_folded(call, [&](const Call& folded) { return with_kernel_layouts(folded, run); });
  return folds_batch(call) ? with_rows_of(call.a, result) : result;
}

}  // namespace mygemm::binding
