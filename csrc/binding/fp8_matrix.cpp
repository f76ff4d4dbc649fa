#include "binding/fp8_matrix.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include <limits>
#include <utility>

#include "binding/describe.h"
#include "binding/fused_product.h"
#include "core/math.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

c10::SymInt count_blocks(const c10::SymInt& size, std::int64_t side) {
  return side == 1 ? size : (size + (side - 1)) / side;
}

c10::SymDimVector with_last_two(c10::SymIntArrayRef sizes, c10::SymInt first, c10::SymInt last) {
  c10::SymDimVector result(sizes.begin(), sizes.end() - 2);
  result.append({std::move(first), std::move(last)});
  return result;
}

/// The kernel's arithmetic, in PyTorch's operations.
void emulate_quantizing(const Fp8Matrix& copy, const Tensor& source) {
  if (!copy.values.defined()) return;
  const auto height = static_cast<std::int64_t>(copy.blocks());
  const std::int64_t lines = source.size(-2);
  const std::int64_t length = source.size(-1);
  const Tensor blocks =
      at::constant_pad_nd(source.to(at::kFloat), {0, round_up(length, kScaleBlock) - length, 0,
                                                  round_up(lines, height) - lines})
          .unflatten(-1, {-1, kScaleBlock})
          .unflatten(-3, {-1, height});
  const Tensor scales = blocks.abs()
                            .amax({-3, -1}, /*keepdim=*/true)
                            .mul_(1.0F / 448)
                            .clamp_min_(std::numeric_limits<float>::min());
  copy.scales.copy_(scales.squeeze({-3, -1}));
  const Tensor values = blocks.mul(scales.reciprocal()).flatten(-2).flatten(-3, -2);
  copy.values.copy_(values.narrow(-2, 0, lines).narrow(-1, 0, length));
}

}  // namespace

Fp8Matrix Fp8Matrix::empty(const Tensor& like, c10::SymIntArrayRef sizes, Blocks blocks) {
  if (blocks == Blocks::none) return {};
  const c10::SymInt& lines = sizes[sizes.size() - 2];
  const c10::SymInt& length = sizes.back();
  const Tensor padded = at::empty_symint(
      with_last_two(sizes, lines, count_blocks(length, kVectorBytes) * kVectorBytes),
      like.options().dtype(at::kFloat8_e4m3fn));
  const Tensor scales =
      at::empty_symint(with_last_two(sizes, count_blocks(length, kScaleBlock),
                                     count_blocks(lines, static_cast<std::int64_t>(blocks))),
                       like.options().dtype(at::kFloat));
  // The kernel writes the last line's padding too. On Meta, a slice would fix symbolic sizes.
  return {like.is_meta() ? at::empty_strided_symint(sizes, padded.sym_strides(), padded.options())
                         : padded.narrow_symint(-1, 0, length),
          scales.mT()};
}

Fp8Matrix Fp8Matrix::narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const {
  if (!values.defined()) return {};
  const std::int64_t side = dim == 0 ? static_cast<std::int64_t>(blocks()) : kScaleBlock;
  return {values.narrow(dim, start, length),
          scales.narrow(dim, start / side, ceil_div(length, side))};
}

Fp8Copy Fp8Matrix::destination() const {
  if (!values.defined()) return {};
  return {values.mutable_data_ptr(), operand_matrix(values).strides,
          blocks() == Blocks::lines ? Scale::line_blocks : Scale::square_blocks,
          scales.mutable_data_ptr<float>(), operand_matrix(scales).strides};
}

Fp8Pair Fp8Pair::empty(const Tensor& like, c10::SymIntArrayRef sizes, Blocks rows, Blocks columns) {
  return {
      Fp8Matrix::empty(like, sizes, rows),
      Fp8Matrix::empty(like, with_last_two(sizes, sizes.back(), sizes[sizes.size() - 2]), columns)};
}

void check_has_fp8(c10::Device device) {
  if (!device.is_cuda()) return;
  Device gpu;
  if constexpr (kHasCuda) gpu = known_gpu(device);
  const bool blames_gpu = gpu.capability != 0 && gpu.capability != 90;
  TORCH_CHECK_NOT_IMPLEMENTED(
      gpu.has_wgmma, "fp8 training needs a Hopper GPU, of compute capability 9.0, but ",
      blames_gpu ? c10::str(device, " has ", gpu.capability / 10, ".", gpu.capability % 10)
                 : c10::str("this build of torch_gemm has no sm_90a code for ", device));
}

void quantize_into(const Fp8Pair& copies, const Tensor& source, const Tensor& places) {
  check_has_fp8(source.device());
  const bool gathers = places.defined();
  const bool is_wanted = copies.rows.values.defined() || copies.columns.values.defined();
  if (!is_wanted || source.numel() == 0 || (gathers && places.numel() == 0)) return;
  if (!has_kernels(source)) {
    const Tensor rows = gathers ? source.index_select(0, places) : source;
    emulate_quantizing(copies.rows, rows);
    return emulate_quantizing(copies.columns, rows.mT());
  }
  // The kernel reads along rows, and has both copies either way.
  if (!gathers && source.stride(-2) == 1 && source.stride(-1) != 1)
    return quantize_into({copies.columns, copies.rows}, source.mT());
  const Matrix matrix = operand_matrix(source);
  run_pass(source.device(), QuantizeStep{matrix.dtype,
                                         source.dim() == 3 ? size_of_dim(source, 0) : 1,
                                         gathers ? size_of_dim(places, 0) : size_of_dim(source, -2),
                                         size_of_dim(source, -1),
                                         source.const_data_ptr(),
                                         matrix.strides,
                                         gathers ? places.const_data_ptr<std::int32_t>() : nullptr,
                                         {copies.destination()}});
}

Fp8Pair quantize_fp8(const Tensor& source, Blocks rows, Blocks columns, const Tensor& places) {
  c10::SymDimVector sizes(source.sym_sizes());
  if (places.defined()) sizes[0] = places.size(0);
  Fp8Pair copies = Fp8Pair::empty(source, sizes, rows, columns);
  quantize_into(copies, source, places);
  return copies;
}

}  // namespace mygemm::binding
