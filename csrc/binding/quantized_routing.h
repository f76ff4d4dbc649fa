// aten's two products of quantised weights, with aten's signatures. An empty answer leaves the call
// to aten, as it does for every call that is not valid.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

namespace mygemm::binding::forms {

std::optional<at::Tensor> weight_int4pack_mm(const at::Tensor& x, const at::Tensor& packed,
                                             std::int64_t group_size,
                                             const at::Tensor& scales_and_offsets);

std::optional<at::Tensor> weight_int8pack_mm(const at::Tensor& x, const at::Tensor& weight,
                                             const at::Tensor& scales);

}  // namespace mygemm::binding::forms
