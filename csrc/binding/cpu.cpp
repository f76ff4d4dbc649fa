// CPU tensors go to PyTorch's own product, so that models and tests run anywhere.
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "binding/activation.h"
#include "binding/backend.h"
#include "binding/describe.h"

namespace mygemm::binding {
namespace {

at::Scalar to_pytorch(const Scalar& scalar, at::ScalarType dtype) {
  if (at::isIntegralType(dtype, /*includeBool=*/false)) return scalar.integer;
  if (at::isComplexType(dtype)) return c10::complex<double>(scalar.real, scalar.imag);
  return scalar.real;
}

/// As on a GPU, int8 is summed in int32 and the rest is done in float32.
at::Tensor scaled_product(const Call& call) {
  const at::ScalarType sum = call.a.is_floating_point() ? at::kFloat : at::kInt;
  at::Tensor result = at::cpu::mm(call.a.to(sum), call.b.to(sum)).to(at::kFloat);
  result.mul_(call.scale_a.flatten().unsqueeze(1)).mul_(call.scale_b.flatten());
  if (call.has_c()) result.add_(call.c);
  return result.to(call.out_dtype());
}

/// One product for each group, on views.
at::Tensor grouped_product(const Call& call) {
  const Cut cut = call.cut();
  const std::int64_t extent = cut == Cut::n ? call.b.size(1) : call.a.size(cut == Cut::m ? 0 : 1);
  at::Tensor result =
      at::zeros_symint(result_sizes(call), call.a.options().dtype(call.out_dtype()));
  const auto offsets = call.offs.accessor<const std::int32_t, 1>();
  std::int64_t end = 0;
  for (std::int64_t group = 0; group < offsets.size(0); ++group) {
    const std::int64_t start = end;
    end = std::clamp<std::int64_t>(offsets[group], start, extent);
    // Of a tensor whose rows run along the axis `rows`, if it is one of the two that are cut.
    const auto part = [&](const at::Tensor& tensor, Cut rows) {
      return tensor.dim() == 3 ? tensor[group] : tensor.slice(rows == cut ? 0 : 1, start, end);
    };
    const at::Tensor bias =
        call.has_c() ? call.c[group].unsqueeze(cut == Cut::n ? 1 : 0) : kNoTensor;
    part(result, Cut::m)
        .copy_(multiply_on_cpu({operator_for(2, call.has_c()), part(call.a, Cut::m),
                                part(call.b, Cut::k), call.keywords, bias}));
  }
  return result;
}

}  // namespace

at::Tensor multiply_on_cpu(const Call& call) {
  if (call.op == Operator::scaled_mm) return scaled_product(call);
  if (call.is_grouped()) return grouped_product(call);
  const Factors factors = factors_of(call);
  // PyTorch's 16-bit products may round before they add C. In fp32 there is one rounding, the last.
  const at::ScalarType dtype =
      at::isReducedFloatingType(call.out_dtype()) ? at::kFloat : call.out_dtype();
  const auto convert = [](const at::Tensor& tensor, at::ScalarType to) {
    return tensor.scalar_type() == to ? tensor : tensor.to(to);
  };
  const at::Tensor a = convert(factors.reads_product ? call.a : call.a.narrow(-1, 0, 0), dtype);
  const at::Tensor b = convert(factors.reads_product ? call.b : call.b.narrow(-2, 0, 0), dtype);
  const at::Scalar alpha = to_pytorch(factors.alpha, dtype);
  const bool batched = a.dim() == 3;

  at::Tensor result;
  if (factors.reads_c) {
    const auto add_product = batched ? at::cpu::baddbmm : at::cpu::addmm;
    result = add_product(convert(call.c, dtype), a, b, to_pytorch(factors.beta, dtype), alpha);
  } else {
    result = batched ? at::cpu::bmm(a, b) : at::cpu::mm(a, b);
    if (!equals(alpha, 1)) result.mul_(alpha);
  }
  result = activate(result, call.activation);
  if (call.is_gated()) result.mul_(at::cpu::mm(a, convert(call.up(), dtype)));
  return convert(result, call.out_dtype()).contiguous();
}

}  // namespace mygemm::binding
