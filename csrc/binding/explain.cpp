// The private operators behind torch_gemm.explain and torch_gemm.kernels.
#include <ATen/autocast_mode.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include <string>
#include <tuple>
#include <vector>

#include "binding/checks.h"
#include "binding/describe.h"
#include "binding/folding.h"
#include "binding/gpu.h"
#include "binding/routing.h"
#include "binding/scaled.h"
#include "binding/scaled_routing.h"
#include "binding/settings.h"
#include "planner/planner.h"

namespace mygemm::binding {
namespace {

using Strings = std::vector<std::string>;

/// A schema cannot return records, so an Explanation crosses as the family, the summary, three
/// columns of candidates, two of refusals, why routing would decline the product, and the plan that
/// a tuning file would give it.
using ExplanationColumns =
    std::tuple<std::string, std::string, Strings, std::vector<double>, std::vector<std::int64_t>,
               Strings, Strings, std::optional<std::string>, std::optional<std::string>>;

ExplanationColumns to_columns(const planner::Explanation& explanation, const Verdict& verdict) {
  ExplanationColumns columns;
  auto& [family, summary, names, microseconds, scratch_bytes, refused, reasons, declined, tuned] =
      columns;
  if (verdict.reason != nullptr) declined = verdict.reason;
  if (!verdict.options.kernel.empty()) tuned = verdict.options.kernel;
  family = explanation.family;
  summary = explanation.summary;
  for (const planner::Candidate& candidate : explanation.candidates) {
    names.push_back(candidate.name);
    microseconds.push_back(candidate.plan.microseconds);
    scratch_bytes.push_back(candidate.plan.scratch_bytes);
  }
  for (const planner::Refusal& refusal : explanation.refusals) {
    refused.push_back(refusal.kernel);
    reasons.push_back(refusal.reason);
  }
  return columns;
}

/// A tensor laid out like the one that the backend would receive. Autocast, and the resolving of a
/// conjugate or negative view, hand it a copy; this one is left unfilled, so nothing is launched.
at::Tensor as_received(const at::Tensor& operand) {
  if (!operand.defined() || !(operand.is_cuda() || operand.is_cpu())) return operand;
  const c10::DeviceType device = operand.device().type();
  const bool cast =
      at::autocast::is_autocast_enabled(device) && at::autocast::is_eligible(operand, device);
  const at::ScalarType dtype =
      cast ? at::autocast::get_autocast_dtype(device) : operand.scalar_type();
  if (dtype == operand.scalar_type() && !operand.is_conj() && !operand.is_neg()) return operand;
  return at::empty_like(operand, operand.options().dtype(dtype));
}

planner::Explanation weigh_plans(const Call& call) {
  check_arguments(call);
  if (call.a.is_cpu()) return {"cpu", "CPU tensors go to PyTorch's own product.", {}, {}};
#ifdef MYGEMM_WITH_CUDA
  if (call.a.is_cuda()) {
    const Problem problem =
        call.is_scaled() ? scaled_problem(call) : problem_of(call, factors_of(call));
    if (call.is_scaled() && dequantizes(call, problem))
      return {"dequantize", "The operands are scaled and multiplied in float32.", {}, {}};
    return reporting_refusals(call.op, [&] {
      return planner::explain(problem, describe_gpu(call.a.device()), options_of(call));
    });
  }
#endif
  refuse_device(call);
}

ExplanationColumns explain_call(const Call& call, bool conjugated = false) {
  const planner::Explanation explanation = weigh_plans(call);
  if (call.is_scaled())
    return to_columns(explanation, {reason_to_leave_scaled(call), call.a.device(), {}});
  return to_columns(explanation, verdict_on(call, conjugated));
}

/// Follows `matmul` on tensors without memory, so that an operand's copy is left unfilled too.
ExplanationColumns explain_folded(const at::Tensor& a, const at::Tensor& b,
                                  const Keywords& keywords, bool conjugated) {
  check_dense("matmul", a, "a");
  check_dense("matmul", b, "b");
  const at::Tensor outlines[] = {outline_of(a).set_requires_grad(a.requires_grad()),
                                 outline_of(b).set_requires_grad(b.requires_grad())};
  const Folding folding(outlines[0], outlines[1]);
  const Call folded = folding.call(keywords);
  const auto like = [](const at::Tensor& shape, const at::Tensor& before,
                       const at::Tensor& operand) {
    return shape.is_alias_of(before) ? operand.as_strided(shape.sizes(), shape.strides())
                                     : operand.new_empty_strided(shape.sizes(), shape.strides());
  };
  return explain_call(
      folded.on(like(folded.a, outlines[0], a), like(folded.b, outlines[1], b), kNoTensor),
      conjugated);
}

/// Follows `multiply`, but leaves a weight's copy unfilled.
ExplanationColumns explain_gated(const Call& call) {
  check_arguments(call);
  if (!can_fuse_gate(call)) return explain_call(call.gate_factor());
  const auto as_read = [alike = weights_lie_alike(call)](const at::Tensor& b) {
    return alike || b.t().is_contiguous() ? b : b.new_empty({b.size(1), b.size(0)}).t();
  };
  return explain_call(call.on(call.a, as_read(call.b), as_read(call.up())));
}

ExplanationColumns explain(const at::Tensor& a, const at::Tensor& b,
                           const std::optional<at::Tensor>& scale_a,
                           const std::optional<at::Tensor>& scale_b, DtypeCode out_dtype,
                           OptionalName precision, OptionalName kernel, bool symmetric,
                           const std::optional<at::Tensor>& c, const std::optional<at::Tensor>& up,
                           const std::optional<at::Tensor>& offs) {
  const Keywords keywords = keywords_of(out_dtype, precision, kernel);
  TORCH_CHECK_VALUE(
      symmetric ? !scale_a && !scale_b && !out_dtype : !c,
      "mygemm::explain: symmetric=True takes no scales and no out_dtype, and only it takes c");
  TORCH_CHECK_VALUE(!offs || (!symmetric && !up),
                    "mygemm::explain: offs goes with no up or symmetric=True");
  if (!up && (scale_a || scale_b)) {
    const at::Tensor& of_a = tensor_or_none(scale_a);
    const at::Tensor& of_b = tensor_or_none(scale_b);
    return explain_call(offs || b.dim() == 3
                            ? scaled_grouped_call(a, b, of_a, of_b, tensor_or_none(offs), keywords)
                            : scaled_call(a, b, of_a, of_b, kNoTensor, keywords));
  }
  if (offs) {
    return explain_call(grouped_call(as_received(a), as_received(b), *offs, kNoTensor, keywords));
  }
  if (up) {
    TORCH_CHECK_VALUE(!symmetric && !scale_a && !scale_b && !out_dtype,
                      "mygemm::explain: up goes with no scales, out_dtype or symmetric=True");
    // Every activation has the same plans.
    return explain_gated(
        gated_call(as_received(a), as_received(b), as_received(*up), Activation::silu, keywords));
  }
  const bool is_one_product =
      a.dim() == b.dim() && (a.dim() == 2 || (a.dim() == 3 && a.size(0) == b.size(0)));
  const bool conjugated = a.is_conj() || b.is_conj();
  if (!symmetric && !is_one_product)
    return explain_folded(as_received(a), as_received(b), keywords, conjugated);
  const Operator op = symmetric ? Operator::symmetric_mm : operator_for(a.dim(), /*with_c=*/false);
  Call given{op, a, b, keywords};
  if (a.is_cuda() && a.is_complex() && a.dim() == rank_of(op) && b.dim() == a.dim()) {
    given.structure = structure_of(given);
  }
  return explain_call(given.on(as_received(a), as_received(b), as_received(tensor_or_none(c))),
                      conjugated);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  library.def("_kernels() -> str[]", &planner::kernel_names);
  library.def(
      "_explain(Tensor a, Tensor b, Tensor? scale_a, Tensor? scale_b, int? out_dtype, "
      "str? precision, str? kernel, bool symmetric=False, Tensor? c=None, Tensor? up=None, "
      "Tensor? offs=None) -> (str, str, str[], float[], int[], str[], str[], str?, str?)",
      &explain);
  for (const c10::DispatchKey view : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    library.impl("_explain", torch::dispatch(view, torch::CppFunction::makeFallthrough()));
  }
}

}  // namespace mygemm::binding
