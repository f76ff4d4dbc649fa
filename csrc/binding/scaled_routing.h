// aten's scaled products, with aten's signatures. An empty answer leaves the call to aten, as it
// does for every call that aten would refuse.
#pragma once

#include <ATen/ops/_scaled_grouped_mm_v2_ops.h>
#include <ATen/ops/_scaled_mm_v2_ops.h>
#include <c10/util/Metaprogramming.h>

#include <optional>

#include "binding/call.h"

namespace mygemm::binding {

/// Why routing would leave this valid call, as torch._scaled_mm or torch._scaled_grouped_mm without
/// fast accumulation, to aten; or null. While routing is off, it speaks of a plain enable().
const char* reason_to_leave_scaled(const Call& call);

namespace forms {

using OptionalTensor = std::optional<at::Tensor>;
using OptionalDtype = std::optional<at::ScalarType>;

/// The type of a v2 operator's lists of scales, which differs between releases of PyTorch.
template <class Op>
using ScaleListOf = c10::guts::typelist::element_t<
    2, typename c10::guts::function_traits<typename Op::schema>::parameter_types>;
using ScaleList = ScaleListOf<at::_ops::_scaled_mm_v2>;
using GroupedScaleList = ScaleListOf<at::_ops::_scaled_grouped_mm_v2>;

OptionalTensor scaled_mm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& scale_a,
                         const at::Tensor& scale_b, const OptionalTensor& bias,
                         const OptionalTensor& scale_result, OptionalDtype dtype, bool fast_sums);

at::Tensor* scaled_mm_out(const at::Tensor& a, const at::Tensor& b, const at::Tensor& scale_a,
                          const at::Tensor& scale_b, const OptionalTensor& bias,
                          const OptionalTensor& scale_result, OptionalDtype dtype, bool fast_sums,
                          at::Tensor& out);

OptionalTensor scaled_mm_v2(const at::Tensor& a, const at::Tensor& b, ScaleList scale_a,
                            at::IntArrayRef recipe_a, at::IntArrayRef swizzle_a, ScaleList scale_b,
                            at::IntArrayRef recipe_b, at::IntArrayRef swizzle_b,
                            const OptionalTensor& bias, OptionalDtype dtype,
                            at::IntArrayRef contraction, bool fast_sums);

at::Tensor* scaled_mm_v2_out(const at::Tensor& a, const at::Tensor& b, ScaleList scale_a,
                             at::IntArrayRef recipe_a, at::IntArrayRef swizzle_a, ScaleList scale_b,
                             at::IntArrayRef recipe_b, at::IntArrayRef swizzle_b,
                             const OptionalTensor& bias, OptionalDtype dtype,
                             at::IntArrayRef contraction, bool fast_sums, at::Tensor& out);

OptionalTensor scaled_grouped_mm(const at::Tensor& a, const at::Tensor& b,
                                 const at::Tensor& scale_a, const at::Tensor& scale_b,
                                 const OptionalTensor& offs, const OptionalTensor& bias,
                                 const OptionalTensor& scale_result, OptionalDtype dtype,
                                 bool fast_sums);

OptionalTensor scaled_grouped_mm_v2(const at::Tensor& a, const at::Tensor& b,
                                    GroupedScaleList scale_a, at::IntArrayRef recipe_a,
                                    at::IntArrayRef swizzle_a, GroupedScaleList scale_b,
                                    at::IntArrayRef recipe_b, at::IntArrayRef swizzle_b,
                                    const OptionalTensor& offs, const OptionalTensor& bias,
                                    OptionalDtype dtype, at::IntArrayRef contraction,
                                    bool fast_sums);

}  // namespace forms
}  // namespace mygemm::binding
