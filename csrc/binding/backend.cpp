#include "binding/backend.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "binding/activation.h"
#include "binding/checks.h"
#include "binding/describe.h"
#include "binding/gpu.h"
#include "binding/scaled.h"
#include "binding/settings.h"

namespace mygemm::binding {
namespace {

/// A conjugate or negative view, whose memory does not hold its values.
bool is_lazy(const at::Tensor& tensor) {
  return tensor.defined() && (tensor.is_conj() || tensor.is_neg());
}

at::Tensor resolved(const at::Tensor& tensor) {
  return is_lazy(tensor) ? tensor.resolve_conj().resolve_neg() : tensor;
}

/// Each stride must step over all that the smaller ones reach.
bool may_overlap_itself(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return false;
  c10::SmallVector<std::pair<std::int64_t, std::int64_t>, 3> dims;
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1) dims.emplace_back(tensor.stride(dim), tensor.size(dim));
  }
  std::sort(dims.begin(), dims.end());
  std::int64_t reach = 0;
  for (const auto& [stride, size] : dims) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

/// The addresses from a tensor's first byte to just past its last.
std::pair<std::uintptr_t, std::uintptr_t> span_of(const at::Tensor& tensor) {
  std::int64_t elements = 1;
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    elements += tensor.stride(dim) * (tensor.size(dim) - 1);
  }
  const auto first = reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
  return {first, first + static_cast<std::uintptr_t>(elements * tensor.element_size())};
}

bool may_overlap(const at::Tensor& input, const at::Tensor& out) {
  if (!input.defined() || input.numel() == 0 || out.numel() == 0) return false;
  const auto [input_first, input_end] = span_of(input);
  const auto [out_first, out_end] = span_of(out);
  return input_first < out_end && out_first < input_end;
}

bool is_same_view(const at::Tensor& input, const at::Tensor& out) {
  return input.const_data_ptr() == out.const_data_ptr() && input.dtype() == out.dtype() &&
         input.sizes() == out.sizes() && input.strides() == out.strides();
}

/// As a weight usually lies, and as the fastest kernels want it.
at::Tensor k_major(const at::Tensor& b) { return b.t().contiguous().t(); }

/// With the lower triangle in both halves.
at::Tensor mirrored(const at::Tensor& square) {
  if (square.numel() == 0) return square;
  const at::Tensor is_lower =
      at::ones({square.size(-2), square.size(-1)}, square.options().dtype(at::kBool)).tril_();
  return square.where(is_lower, square.mT()).contiguous();
}

at::Tensor multiply_groups(const Call& call, const at::Tensor& out) {
  if (!call.is_grouped()) {
    return as_batch(call, [&out](const Call& batch) { return multiply(batch, out); });
  }
  // To the runtime a batch of 0 is an empty result, but here it may have rows, all past the end.
  if (call.offs.numel() == 0) {
    if (out.defined()) return out.zero_();
    return at::zeros_symint(result_sizes(call), call.a.options().dtype(call.out_dtype()));
  }
  return multiply_on_device(
      grouped_call(call.a, call.b, call.offs.contiguous(), call.c, call.keywords), out);
}

}  // namespace

at::Tensor multiply_on_device(const Call& call, const at::Tensor& out) {
  count_if_invariant();
#ifdef MYGEMM_WITH_CUDA
  if (call.a.is_cuda()) return multiply_on_gpu(call, out);
#endif
  if (!call.a.is_cpu()) refuse_device(call);
  return out.defined() ? out.copy_(multiply_on_cpu(call)) : multiply_on_cpu(call);
}

bool can_write_directly(const Call& call, const at::Tensor& out) {
  return !is_lazy(out) && !may_overlap_itself(out) && !may_overlap(call.a, out) &&
         !may_overlap(call.b, out) && !may_overlap(call.scale_a, out) &&
         !may_overlap(call.scale_b, out) &&
         (!may_overlap(call.c, out) || is_same_view(call.c, out));
}

at::Tensor multiply(const Call& call, const at::Tensor& out) {
  if (out.defined() && !can_write_directly(call, out)) return out.copy_(multiply(call));
  if (is_lazy(call.a) || is_lazy(call.b) || is_lazy(call.c)) {
    Call known = call;
    known.structure = structure_of(call);
    return multiply(known.on(resolved(call.a), resolved(call.b), resolved(call.c)), out);
  }
  if (call.is_scaled()) return multiply_scaled(call, out);
  if (call.op == Operator::grouped_mm) return multiply_groups(call, out);
  if (call.is_gated() && !can_fuse_gate(call)) {
    return multiply(call.gate_factor()).mul_(multiply(call.up_factor()));
  }
  if (call.is_gated() && !weights_lie_alike(call)) {
    return multiply_on_device(call.on(call.a, k_major(call.b), k_major(call.up())), out);
  }
  if (call.activation != Activation::none && !can_fuse_activation(call)) {
    const at::Tensor result = activate(multiply(call.without_activation()), call.activation);
    return out.defined() ? out.copy_(result) : result;
  }
  // The runtime mirrors a product, but not a C that comes alone.
  if (call.op == Operator::symmetric_mm && (call.a.is_cpu() || !factors_of(call).reads_product)) {
    return mirrored(multiply_on_device(call, kNoTensor));
  }
  return multiply_on_device(call, out);
}

}  // namespace mygemm::binding
