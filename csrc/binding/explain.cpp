// The private operators behind torch_gemm.explain and torch_gemm.kernels.
#include <ATen/autocast_mode.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include <string>
#include <tuple>
#include <vector>

#include "binding/checks.h"
#include "binding/describe.h"
#include "binding/gpu.h"
#include "binding/settings.h"
#include "planner/planner.h"

namespace mygemm::binding {
namespace {

using Strings = std::vector<std::string>;

/// A schema cannot return records, so an Explanation crosses as the family, the summary, three
/// columns of candidates and two of refusals.
using ExplanationColumns = std::tuple<std::string, std::string, Strings, std::vector<double>,
                                      std::vector<std::int64_t>, Strings, Strings>;

ExplanationColumns to_columns(const planner::Explanation& explanation) {
  ExplanationColumns columns;
  auto& [family, summary, names, microseconds, scratch_bytes, refused, reasons] = columns;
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

planner::Explanation explain_call(const Call& call) {
  check_arguments(call);
  if (call.a.is_cpu()) return {"cpu", "CPU tensors go to PyTorch's own product.", {}, {}};
#ifdef MYGEMM_WITH_CUDA
  if (call.a.is_cuda()) {
    return reporting_refusals(call.op, [&call] {
      return planner::explain(problem_of(call, factors_of(call)), describe_gpu(call.a.device()),
                              options_of(call));
    });
  }
#endif
  refuse_device(call);
}

/// Follows `multiply`, but leaves a weight's copy unfilled.
planner::Explanation explain_gated(const Call& call) {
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
                           const std::optional<at::Tensor>& c,
                           const std::optional<at::Tensor>& up) {
  const Keywords keywords = keywords_of(out_dtype, precision, kernel);
  TORCH_CHECK_VALUE(
      symmetric ? !scale_a && !scale_b && !out_dtype : !c,
      "mygemm::explain: symmetric=True takes no scales and no out_dtype, and only it takes c");
  if (up) {
    TORCH_CHECK_VALUE(!symmetric && !scale_a && !scale_b && !out_dtype,
                      "mygemm::explain: up goes with no scales, out_dtype or symmetric=True");
    // Every activation has the same plans.
    return to_columns(explain_gated(
        gated_call(as_received(a), as_received(b), as_received(*up), Activation::silu, keywords)));
  }
  if (scale_a || scale_b) {
    return to_columns(explain_call(
        scaled_call(a, b, tensor_or_none(scale_a), tensor_or_none(scale_b), kNoTensor, keywords)));
  }
  const Operator op = symmetric ? Operator::symmetric_mm : operator_for(a.dim(), /*with_c=*/false);
  Call given{op, a, b, keywords};
  if (a.is_cuda() && a.is_complex() && a.dim() == rank_of(op) && b.dim() == a.dim()) {
    given.structure = structure_of(given);
  }
  return to_columns(
      explain_call(given.on(as_received(a), as_received(b), as_received(tensor_or_none(c)))));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  library.def("_kernels() -> str[]", &planner::kernel_names);
  library.def(
      "_explain(Tensor a, Tensor b, Tensor? scale_a, Tensor? scale_b, int? out_dtype, "
      "str? precision, str? kernel, bool symmetric=False, Tensor? c=None, Tensor? up=None) -> "
      "(str, str, str[], float[], int[], str[], str[])",
      &explain);
  for (const c10::DispatchKey view : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    library.impl("_explain", torch::dispatch(view, torch::CppFunction::makeFallthrough()));
  }
}

}  // namespace mygemm::binding
