// Each step in PyTorch's operations and our dense products, for any device.
#include "binding/quantized.h"

#include <ATen/ops/constant_pad_nd.h>

#include "binding/backend.h"
#include "binding/quantized_packing.h"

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

}  // namespace

Tensor dequantize(const Quantized& weight) {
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
  return multiply({operator_for(2, bias.defined()), x, dequantize(weight).t(), keywords, bias});
}

Tensor quantized_grouped_product(const Tensor& rows, const Quantized& stack, const Tensor& offsets,
                                 const Tensor& bias) {
  return multiply(grouped_call(rows, dequantize(stack).mT(), offsets, bias, {}));
}

}  // namespace mygemm::binding
