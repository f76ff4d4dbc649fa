// CPU tensors go to PyTorch's own product, so that models and tests run anywhere.
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>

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

}  // namespace

at::Tensor multiply_on_cpu(const Call& call) {
  if (call.op == Operator::scaled_mm) return scaled_product(call);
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
