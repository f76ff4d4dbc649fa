// Between plain arrays and the layout of core/quantized.h, on any device.
#pragma once

#include <utility>

#include "binding/quantized.h"

namespace mygemm::binding {

/// A stack's have E in front. G counts the groups of a row, of which the last may be short.
struct Unpacked {
  at::Tensor codes;   ///< (N, K): uint8 with a nibble in each, or int8 for an 8-bit format.
  at::Tensor scales;  ///< (N, G): floats, or mxfp4's exponents as uint8.
  at::Tensor zeros;   ///< (N, G): int4's zero points, or int4_offset's offsets. Else undefined.
};

/// The data and the scales. `group_size` is as a Quantized has it.
std::pair<at::Tensor, at::Tensor> pack(const Unpacked& weight, WeightFormat format,
                                       std::int64_t group_size, at::ScalarType dtype);

/// The results may be views of the weight's tensors.
Unpacked unpack(const Quantized& weight);

/// The words that `scales` would hold for activations of another dtype.
at::Tensor converted_scales(const at::Tensor& scales, WeightFormat format, at::ScalarType from,
                            at::ScalarType to);

}  // namespace mygemm::binding
