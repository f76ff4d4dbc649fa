// Carries a Call into and out of PyTorch's dispatcher, so that each layer (autocast, autograd, a
// device) is one function rather than one for each operator.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <string>
#include <type_traits>

#include "binding/activation.h"
#include "binding/call.h"

namespace mygemm::binding {

/// Runs the call through every layer, as a user's call would.
at::Tensor dispatch(const Call& call);

/// Runs the call through the layers in `keys` alone.
at::Tensor redispatch(c10::DispatchKeySet keys, const Call& call);

/// Dispatches the product and then PyTorch's activation, or the two factors of a gated call.
at::Tensor run_unfused(const Call& call);

/// Dispatches scaled_mm with a number for each scale.
at::Tensor scale_by_numbers(const at::Tensor& a, const at::Tensor& b, const at::Scalar& scale_a,
                            const at::Scalar& scale_b, const std::optional<at::Tensor>& bias,
                            DtypeCode out_dtype, OptionalName kernel);

/// Defines an operator that compiles, and takes any strides.
void define(torch::Library& library, const std::string& schema);

/// The same, for one whose schema is `start` followed by the options that most share.
void define_operator(torch::Library& library, const char* start, const char* returns = "Tensor");

template <class Function>
c10::TypedOperatorHandle<Function> find_operator(const char* name) {
  const std::string qualified = c10::str("mygemm::", name);
  return c10::Dispatcher::singleton().findSchemaOrThrow(qualified.c_str(), "").typed<Function>();
}

/// A layer's steps are made of operators, which autograd and autocast must leave as they are.
struct StepsOnly {
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  c10::AutoGradMode no_grad{false};
  c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
};

/// `keys` holds the layer's own dispatch key and those below it.
using Layer = at::Tensor (*)(c10::DispatchKeySet keys, const Call& call);

namespace detail {

template <auto kLayer>
using ResultOf = std::invoke_result_t<decltype(kLayer), c10::DispatchKeySet, const Call&>;

template <Layer kLayer, Operator kOperator>
at::Tensor enter(c10::DispatchKeySet keys, const at::Tensor& a, const at::Tensor& b,
                 DtypeCode out_dtype, OptionalName precision, OptionalName kernel) {
  return kLayer(keys, {kOperator, a, b, keywords_of(out_dtype, precision, kernel)});
}

template <Layer kLayer, Operator kOperator>
at::Tensor enter_with_c(c10::DispatchKeySet keys, const at::Tensor& c, const at::Tensor& a,
                        const at::Tensor& b, const at::Scalar& beta, const at::Scalar& alpha,
                        DtypeCode out_dtype, OptionalName precision, OptionalName kernel) {
  return kLayer(keys, {kOperator, a, b, keywords_of(out_dtype, precision, kernel), c, beta, alpha});
}

template <auto kLayer>
ResultOf<kLayer> enter_with_activation(c10::DispatchKeySet keys, const at::Tensor& a,
                                       const at::Tensor& b, const std::optional<at::Tensor>& bias,
                                       std::string_view activation, DtypeCode out_dtype,
                                       OptionalName precision, OptionalName kernel) {
  return kLayer(keys,
                {Operator::linear, a, b, keywords_of(out_dtype, precision, kernel),
                 tensor_or_none(bias), kUnit, kUnit, activation_of(Operator::linear, activation)});
}

template <Layer kLayer>
at::Tensor enter_with_scales(c10::DispatchKeySet keys, const at::Tensor& a, const at::Tensor& b,
                             const at::Tensor& scale_a, const at::Tensor& scale_b,
                             const std::optional<at::Tensor>& bias, DtypeCode out_dtype,
                             OptionalName kernel) {
  return kLayer(keys, scaled_call(a, b, scale_a, scale_b, tensor_or_none(bias),
                                  keywords_of(out_dtype, {}, kernel)));
}

template <Layer kLayer>
at::Tensor enter_scaled_groups(c10::DispatchKeySet keys, const at::Tensor& a, const at::Tensor& b,
                               const at::Tensor& scale_a, const at::Tensor& scale_b,
                               const std::optional<at::Tensor>& offs, DtypeCode out_dtype,
                               OptionalName kernel) {
  return kLayer(keys, scaled_grouped_call(a, b, scale_a, scale_b, tensor_or_none(offs),
                                          keywords_of(out_dtype, {}, kernel)));
}

template <Layer kLayer>
at::Tensor enter_symmetric(c10::DispatchKeySet keys, const at::Tensor& a, const at::Tensor& b,
                           const std::optional<at::Tensor>& c, const at::Scalar& beta,
                           const at::Scalar& alpha, OptionalName precision, OptionalName kernel) {
  return kLayer(
      keys,
      {Operator::symmetric_mm, a, b, {{}, precision, kernel}, tensor_or_none(c), beta, alpha});
}

template <auto kLayer>
ResultOf<kLayer> enter_gated(c10::DispatchKeySet keys, const at::Tensor& a, const at::Tensor& b,
                             const at::Tensor& up, std::string_view activation,
                             OptionalName precision, OptionalName kernel) {
  return kLayer(keys, gated_call(a, b, up, activation_of(Operator::gated_linear, activation),
                                 {{}, precision, kernel}));
}

template <Layer kLayer>
at::Tensor enter_grouped(c10::DispatchKeySet keys, const at::Tensor& a, const at::Tensor& b,
                         const std::optional<at::Tensor>& offs,
                         const std::optional<at::Tensor>& bias, DtypeCode out_dtype,
                         OptionalName precision, OptionalName kernel) {
  return kLayer(keys, grouped_call(a, b, tensor_or_none(offs), tensor_or_none(bias),
                                   keywords_of(out_dtype, precision, kernel)));
}

}  // namespace detail

template <Layer kLayer>
void implement_fused_operators(torch::Library& library) {
  library.impl("_mm_activation", TORCH_FN(detail::enter_with_activation<kLayer>));
  library.impl("_gated_mm", TORCH_FN(detail::enter_gated<kLayer>));
}

template <Layer kLayer>
void implement_scaled_operators(torch::Library& library) {
  library.impl("scaled_mm", TORCH_FN(detail::enter_with_scales<kLayer>));
  library.impl("scaled_grouped_mm", TORCH_FN(detail::enter_scaled_groups<kLayer>));
}

/// Registers kLayer, under the library's dispatch key, for every product that has derivatives.
template <Layer kLayer>
void implement_operators(torch::Library& library) {
  library.impl("mm", TORCH_FN((detail::enter<kLayer, Operator::mm>)));
  library.impl("bmm", TORCH_FN((detail::enter<kLayer, Operator::bmm>)));
  library.impl("addmm", TORCH_FN((detail::enter_with_c<kLayer, Operator::addmm>)));
  library.impl("baddbmm", TORCH_FN((detail::enter_with_c<kLayer, Operator::baddbmm>)));
  library.impl("symmetric_mm", TORCH_FN(detail::enter_symmetric<kLayer>));
  library.impl("grouped_mm", TORCH_FN(detail::enter_grouped<kLayer>));
  implement_fused_operators<kLayer>(library);
}

}  // namespace mygemm::binding
