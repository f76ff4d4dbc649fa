// PyTorch's packed weights lie as ours do, so they are multiplied where they are.
#include "binding/quantized_routing.h"

#include <algorithm>
#include <initializer_list>

#include "binding/quantized.h"
#include "binding/routing.h"
#include "core/operands.h"

namespace mygemm::binding::forms {
namespace {

using at::Tensor;

/// Whether all are ordinary tensors on x's GPU, and routing is on.
bool are_routable(std::initializer_list<const Tensor*> tensors, const Tensor& x) {
  const auto is_ordinary = [&x](const Tensor* tensor) {
    return tensor->device() == x.device() && tensor->numel() > 0 && !tensor->is_neg() &&
           !is_left_to_aten(*tensor);
  };
  return x.is_cuda() && current_routing().covers(c10::kCUDA) && x.dim() == 2 && is_ordinary(&x) &&
         std::all_of(tensors.begin(), tensors.end(), is_ordinary);
}

bool lies_in_place(const Tensor& tensor) {
  return tensor.is_contiguous() && is_aligned(tensor.const_data_ptr());
}

}  // namespace

std::optional<Tensor> weight_int4pack_mm(const Tensor& x, const Tensor& packed,
                                         std::int64_t group_size,
                                         const Tensor& scales_and_offsets) {
  if (!are_routable({&packed, &scales_and_offsets}, x) || packed.dim() != 4) return std::nullopt;
  const std::int64_t n = packed.size(0) * kWeightTileN;
  const std::int64_t k = x.size(1);
  const bool is_group =
      group_size == 32 || group_size == 64 || group_size == 128 || group_size == 256;
  if (x.scalar_type() != at::kBFloat16 || !x.is_contiguous() || !is_group ||
      k % larger<std::int64_t>(group_size, kWeightTileK) != 0 || packed.scalar_type() != at::kInt ||
      !packed.sizes().slice(1).equals({k / kWeightTileK, 32, 4}) || !lies_in_place(packed) ||
      scales_and_offsets.scalar_type() != at::kBFloat16 ||
      !scales_and_offsets.sizes().equals({k / group_size, n, 2}) ||
      !lies_in_place(scales_and_offsets)) {
    return std::nullopt;
  }
  const Tensor words = scales_and_offsets.view(at::kInt).squeeze(2);
  const Quantized weight{packed, words, WeightFormat::int4_offset, group_size, n, k, at::kBFloat16};
  if (!takes_quantized("_weight_int4pack_mm", x.device(), problem_of(x, weight)))
    return std::nullopt;
  return quantized_product(x, weight, kNoTensor, {});
}

std::optional<Tensor> weight_int8pack_mm(const Tensor& x, const Tensor& weight,
                                         const Tensor& scales) {
  if (!are_routable({&weight, &scales}, x) ||
      !(x.scalar_type() == at::kBFloat16 || x.scalar_type() == at::kHalf) ||
      weight.scalar_type() != at::kChar || weight.dim() != 2 || weight.size(1) != x.size(1) ||
      weight.size(1) % kWeightRowBytes != 0 || !lies_in_place(weight) ||
      !scales.is_floating_point() || !scales.sizes().equals({weight.size(0)})) {
    return std::nullopt;
  }
  // aten scales the float32 sums, where our format would round each scaled weight.
  const Tensor ones =
      x.new_ones({1, round_up(weight.size(0), kWeightTileN)}, at::kFloat).view(at::kInt);
  const Quantized unscaled{weight,         ones,           WeightFormat::int8, 0,
                           weight.size(0), weight.size(1), x.scalar_type()};
  if (!takes_quantized("_weight_int8pack_mm", x.device(), problem_of(x, unscaled)))
    return std::nullopt;
  return quantized_product(x, unscaled, kNoTensor, {at::kFloat, {}, {}})
      .mul_(scales.to(at::kFloat))
      .to(x.scalar_type());
}

}  // namespace mygemm::binding::forms
