#include "binding/quantized_packing.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

namespace mygemm::binding {
namespace {

using at::Tensor;

/// No kernel takes float32 activations, so their int4 word is the plain path's own: a float32
/// scale, whose last five bits hold the zero point. A 16-bit scale loses nothing to that.
constexpr int kZeroPointBits = 31;

Tensor padded_to(const Tensor& matrices, std::int64_t rows, std::int64_t columns) {
  return at::constant_pad_nd(matrices,
                             {0, columns - matrices.size(-1), 0, rows - matrices.size(-2)})
      .contiguous();
}

Tensor cropped_to(const Tensor& matrices, std::int64_t rows, std::int64_t columns) {
  return matrices.narrow(-2, 0, rows).narrow(-1, 0, columns);
}

/// The sizes of a weight's tensor of `rank`, or of a stack's, with `last` in their place.
c10::DimVector ending_in(const Tensor& tensor, std::int64_t rank, at::IntArrayRef last) {
  c10::DimVector sizes(tensor.sizes().begin(), tensor.sizes().end() - rank);
  sizes.append(last.begin(), last.end());
  return sizes;
}

// Within a tile of 8 x 128, k = 32 word + 16 byte + 8 nibble + 2 thread + half. In memory the
// order is row, thread, word, half, byte, nibble.

Tensor tiles_of(const Tensor& codes) {
  const std::int64_t tiles = codes.size(-1) / kWeightTileK;
  const Tensor nibbles =
      codes.view({-1, 8, tiles, 4, 2, 2, 4, 2}).permute({0, 2, 1, 6, 3, 7, 4, 5});
  return nibbles.select(-1, 0)
      .add(nibbles.select(-1, 1), 16)
      .contiguous()
      .view(ending_in(codes, 2, {codes.size(-2) / 8, tiles, 32, 16}))
      .view(at::kInt);
}

Tensor nibbles_of(const Tensor& data) {
  const std::int64_t tiles = data.size(-3);
  const Tensor bytes = data.view(at::kByte).view({-1, tiles, 8, 4, 4, 2, 2});
  return at::stack({bytes.bitwise_and(15), bytes.bitwise_right_shift(4)}, -1)
      .permute({0, 2, 1, 4, 6, 7, 3, 5})
      .reshape(ending_in(data, 4, {data.size(-4) * 8, tiles * kWeightTileK}));
}

Tensor int4_words(const Tensor& scales, const Tensor& zeros, at::ScalarType dtype) {
  if (dtype == at::kFloat) {
    return scales.to(dtype).view(at::kInt).bitwise_and(~kZeroPointBits).add_(zeros.to(at::kInt));
  }
  return at::stack({scales.to(dtype), zeros.to(dtype)}, -1).contiguous().view(at::kInt).squeeze(-1);
}

std::pair<Tensor, Tensor> int4_halves(const Tensor& words, at::ScalarType dtype) {
  if (dtype == at::kFloat) {
    return {words.bitwise_and(~kZeroPointBits).view(dtype),
            words.bitwise_and(kZeroPointBits).to(dtype)};
  }
  const Tensor halves = words.unsqueeze(-1).view(dtype);
  return {halves.select(-1, 0), halves.select(-1, 1)};
}

Tensor packed_data(const Unpacked& weight, WeightFormat format) {
  const std::int64_t n = weight.codes.size(-2);
  const std::int64_t k = weight.codes.size(-1);
  if (!has_4_bits(format)) return padded_to(weight.codes, n, round_up(k, kWeightRowBytes));
  const Tensor codes =
      padded_to(weight.codes, round_up(n, kWeightTileN), round_up(k, kWeightTileK));
  // Past K, the last group's scale still applies.
  const Tensor past_k = codes.narrow(-2, 0, n).slice(-1, k);
  if (format == WeightFormat::int4) past_k.copy_(weight.zeros.narrow(-1, -1, 1).clamp_max(15));
  if (format == WeightFormat::int4_offset) past_k.fill_(8);
  return tiles_of(codes);
}

}  // namespace

std::pair<Tensor, Tensor> pack(const Unpacked& weight, WeightFormat format, std::int64_t group_size,
                               at::ScalarType dtype) {
  const std::int64_t rows = round_up(weight.codes.size(-2), kWeightTileN);
  const std::int64_t count = words_per_row(format, group_size, weight.codes.size(-1));
  Tensor words;
  if (format == WeightFormat::mxfp4) {
    words = padded_to(weight.scales, rows, count * 4).view(at::kInt);
  } else if (is_int4(format)) {
    words = padded_to(int4_words(weight.scales, weight.zeros, dtype), rows, count);
  } else {
    words = padded_to(weight.scales.to(at::kFloat), rows, count).view(at::kInt);
  }
  return {packed_data(weight, format), words.mT().clone(at::MemoryFormat::Contiguous)};
}

Unpacked unpack(const Quantized& weight) {
  const Tensor codes = cropped_to(has_4_bits(weight.format) ? nibbles_of(weight.data) : weight.data,
                                  weight.n, weight.k);
  const Tensor words = weight.scales.mT().clone(at::MemoryFormat::Contiguous);
  const auto crop = [&weight](const Tensor& groups) {
    return cropped_to(groups, weight.n,
                      weight.group_size == 0 ? 1 : ceil_div(weight.k, weight.group_size));
  };
  if (weight.format == WeightFormat::mxfp4) return {codes, crop(words.view(at::kByte)), {}};
  if (!is_int4(weight.format)) return {codes, crop(words.view(at::kFloat)), {}};
  const auto [scales, zeros] = int4_halves(words, weight.dtype);
  return {codes, crop(scales), crop(zeros)};
}

Tensor converted_scales(const Tensor& scales, WeightFormat format, at::ScalarType from,
                        at::ScalarType to) {
  if (from == to || !is_int4(format)) return scales;
  const auto [factors, zeros] = int4_halves(scales, from);
  return int4_words(factors, zeros, to);
}

}  // namespace mygemm::binding
