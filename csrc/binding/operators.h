// Carries a Call into and out of PyTorch's dispatcher, so that each layer (autocast, autograd, a
// device) is one function rather than one for each operator.
#pragma once

#include <torch/library.h>

#include "binding/call.h"

namespace mygemm::binding {

/// Runs the call through every layer, as a user's call would.
at::Tensor dispatch(const Call& call);

/// Runs the call through the layers in `keys` alone.
at::Tensor redispatch(c10::DispatchKeySet keys, const Call& call);

/// `keys` holds the layer's own dispatch key and those below it.
using Layer = at::Tensor (*)(c10::DispatchKeySet keys, const Call& call);

namespace detail {

template <Layer kLayer, Operator kOperator>
at::Tensor enter(c10::DispatchKeySet keys, const at::Tensor& a, const at::Tensor& b,
                 std::optional<at::ScalarType> out_dtype, std::optional<std::string_view> precision,
                 std::optional<std::string_view> kernel) {
  return kLayer(keys, {kOperator, a, b, {out_dtype, precision, kernel}});
}

template <Layer kLayer, Operator kOperator>
at::Tensor enter_with_c(c10::DispatchKeySet keys, const at::Tensor& c, const at::Tensor& a,
                        const at::Tensor& b, const at::Scalar& beta, const at::Scalar& alpha,
                        std::optional<at::ScalarType> out_dtype,
                        std::optional<std::string_view> precision,
                        std::optional<std::string_view> kernel) {
  return kLayer(keys, {kOperator, a, b, {out_dtype, precision, kernel}, c, beta, alpha});
}

}  // namespace detail

/// Registers kLayer for every operator, under the library's dispatch key.
template <Layer kLayer>
void implement_operators(torch::Library& library) {
  library.impl("mm", TORCH_FN((detail::enter<kLayer, Operator::mm>)));
  library.impl("bmm", TORCH_FN((detail::enter<kLayer, Operator::bmm>)));
  library.impl("addmm", TORCH_FN((detail::enter_with_c<kLayer, Operator::addmm>)));
  library.impl("baddbmm", TORCH_FN((detail::enter_with_c<kLayer, Operator::baddbmm>)));
}

}  // namespace mygemm::binding
