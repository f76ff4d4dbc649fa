// A product decodes the weight as it multiplies, unless it has so many rows that writing the values
// out once is faster. Where there are no kernels, PyTorch's operations write them out.
#include "binding/quantized.h"

#include <ATen/ops/constant_pad_nd.h>

#include "binding/backend.h"
#include "binding/describe.h"
#include "binding/fused_product.h"
#include "binding/quantized_packing.h"
#include "core/passes.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

/// In float32, and not yet scaled.
Tensor decoded(const Tensor& codes, WeightFormat format) {
  if (format == WeightFormat::fp8) return codes.view(at::kFloat8_e4m3fn).to(at::kFloat);
  if (format != WeightFormat::mxfp4) return codes.to(at::kFloat);
  // In e4m3's places, e2m1's bits are worth a 64th. A table would have to come from the host.
  const Tensor bytes = codes.bitwise_and(7).mul_(4).add_(codes.bitwise_and(8), 16);
  return decoded(bytes, WeightFormat::fp8).mul_(64);
}

/// A weight's lines of 16-bit units must stay within TMA's coordinates.
constexpr std::int64_t kMaxWeightSide = std::int64_t{1} << 28;

bool has_decoders(const Quantized& weight) {
  return kHasCuda && weight.data.is_cuda() && at::isReducedFloatingType(weight.dtype) &&
         larger(weight.n, weight.k) <= kMaxWeightSide;
}

Quantization quantization_of(const Quantized& weight) {
  return {weight.format, static_cast<std::uint16_t>(weight.group_size)};
}

FusedProduct decoding_product(const Call& call, const Quantized& weight) {
  const Tensor& x = call.a;
  const std::int64_t pitch = round_up(weight.k, kWeightTileK);
  Problem problem;
  problem.cut = call.is_grouped() ? Cut::m : Cut::none;
  problem.batch = call.is_grouped() ? call.offs.size(0) : 1;
  problem.m = x.size(0);
  problem.n = weight.n;
  problem.k = weight.k;
  problem.a = operand_matrix(x);
  problem.b = {problem.dtype(),
               {call.is_grouped() ? weight.n * pitch : 0, 1, pitch},
               true,
               false,
               quantization_of(weight)};
  problem.c = {problem.dtype(), {}, true};
  problem.d = {
      call.out_dtype() == at::kFloat ? DType::f32 : problem.dtype(), {0, weight.n, 1}, true};
  problem.has_c = call.has_c();
  if (problem.has_c)
    problem.c.strides = {call.is_grouped() ? call.c.stride(0) : 0, 0, call.c.stride(-1)};
  Operands operands = operands_of(call, {kOne, kOne, true, problem.has_c});
  operands.scale_b = static_cast<const float*>(weight.scales.const_data_ptr());
  return {call, problem, operands};
}

/// The call's `b` is the weight's data.
Tensor multiply_quantized(const Call& call, const Quantized& weight) {
  if (call.a.size(0) == 0) return call.a.new_empty({0, weight.n}, call.out_dtype());
  if (has_decoders(weight) && has_kernels(call.a)) {
    const Tensor rows = with_aligned_rows(call.a.is_neg() ? call.a.resolve_neg() : call.a);
    const Tensor bias = call.has_c() && call.c.is_neg() ? call.c.resolve_neg() : call.c;
    const Call aligned = call.on(rows, call.b, bias);
    FusedProduct product = decoding_product(aligned, weight);
    if (product.should_run())
      return product.run(call.is_grouped() ? "experts" : "quantized_linear");
  }
  return multiply(call.on(call.a, dequantize(weight).mT(), call.c));
}

}  // namespace

Problem problem_of(const Tensor& x, const Quantized& weight) {
  return decoding_product({Operator::mm, x, weight.data, {}}, weight).problem;
}

Tensor dequantize(const Quantized& weight) {
  if (has_decoders(weight)) {
    const bool is_stack = weight.scales.dim() == 3;
    const std::int64_t sizes[] = {is_stack ? weight.scales.size(0) : 1, weight.n, weight.k};
    Tensor values =
        weight.data.new_empty(c10::IntArrayRef(sizes).slice(is_stack ? 0 : 1), weight.dtype);
    run_pass(values.device(),
             DecodeStep{quantization_of(weight), operand_matrix(values).dtype,
                        static_cast<int>(sizes[0]), size_of_dim(values, -2),
                        size_of_dim(values, -1), weight.data.const_data_ptr(),
                        weight.scales.const_data_ptr(), values.mutable_data_ptr()});
    return values;
  }
  const auto [codes, scales, zeros] = unpack(weight);
  const std::int64_t groups = scales.size(-1);
  const std::int64_t width = weight.group_size == 0 ? weight.k : weight.group_size;
  const Tensor values =
      decoded(at::constant_pad_nd(codes, {0, groups * width - weight.k}), weight.format)
          .unflatten(-1, {groups, width});
  const Tensor factors = weight.format == WeightFormat::mxfp4
                             ? scales.view(at::kFloat8_e8m0fnu).to(at::kFloat)
                             : scales;

  if (weight.format == WeightFormat::int4) values.sub_(zeros.unsqueeze(-1));
  if (weight.format == WeightFormat::int4_offset) values.sub_(8);
  values.mul_(factors.unsqueeze(-1));
  if (weight.format == WeightFormat::int4_offset) values.add_(zeros.unsqueeze(-1));
  return values.flatten(-2).narrow(-1, 0, weight.k).to(weight.dtype).contiguous();
}

Tensor quantized_product(const Tensor& x, const Quantized& weight, const Tensor& bias,
                         const Keywords& keywords) {
  return multiply_quantized({operator_for(2, bias.defined()), x, weight.data, keywords, bias},
                            weight);
}

Tensor quantized_grouped_product(const Tensor& rows, const Quantized& stack, const Tensor& offsets,
                                 const Tensor& bias) {
  return multiply_quantized(grouped_call(rows, stack.data, offsets, bias, {}), stack);
}

}  // namespace mygemm::binding
