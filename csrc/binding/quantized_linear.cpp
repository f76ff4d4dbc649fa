// x @ weight.T + bias, over the last dimension of x, for a quantised weight.
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include "binding/checks.h"
#include "binding/derivatives.h"
#include "binding/linear.h"
#include "binding/operators.h"
#include "binding/quantized_operators.h"
#include "planner/planner.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

constexpr const char* kQuantizedLinear = "quantized_linear";
constexpr char kQuantizedLinearBackward[] = "_quantized_linear_backward";

/// The places of the arguments. The backward pass has the gradient for x, and its mask for bias.
enum QuantizedLinearPlace : std::uint8_t {
  kLinearX,
  kLinearWeight,
  kLinearBias = kLinearWeight + kWeightFields,
  kLinearKernel
};

void check_quantized_layer(const Tensor& x, const QuantizedWeight& weight, const Tensor& bias) {
  constexpr const char* kPrefix = "mygemm::quantized_linear: ";
  check_dense(kQuantizedLinear, x, "x");
  TORCH_CHECK(x.dim() > 0 && !weight.is_stack() && holds(x.sym_size(-1).sym_eq(weight.k())),
              kPrefix, "x must be (..., K) and weight (N, K), but x has shape ", x.sym_sizes(),
              " and weight has shape ", c10::SymIntArrayRef(weight.sizes()));
  TORCH_CHECK(x.device() == weight.device(), kPrefix, "tensors must be on one device, but x is on ",
              x.device(), " and weight is on ", weight.device());
  TORCH_CHECK(x.scalar_type() == weight.dtype(), kPrefix, "x is ", spelled(x.scalar_type()),
              ", but weight is for ", spelled(weight.dtype()), "; convert either with to()");
  const c10::SymInt rows = x.sym_numel() / weight.k();
  TORCH_CHECK(rows.is_symbolic() || rows <= kMaxExtent, kPrefix, "x may have at most ", kMaxExtent,
              " rows, but has shape ", x.sym_sizes());
  if (!bias.defined()) return;
  check_like_x(kQuantizedLinear, bias, "bias", x);
  TORCH_CHECK(has_shape(bias, {c10::SymInt(weight.n())}), kPrefix, "bias must have shape [",
              weight.n(), "], not ", bias.sym_sizes());
}

/// A new tensor (..., width), with the leading dimensions of `x`.
Tensor empty_rows_of(const Tensor& x, std::int64_t width) {
  c10::SymDimVector sizes(x.sym_sizes().begin(), x.sym_sizes().end());
  sizes.back() = width;
  return x.new_empty_symint(sizes);
}

void run_quantized_linear(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::IValue* arguments = arguments_of(op, stack);
  const Tensor& x = tensor_or_none(arguments[kLinearX]);
  const Tensor& bias = tensor_or_none(arguments[kLinearBias]);
  QuantizedWeight weight(arguments + kLinearWeight, kQuantizedLinear, "weight");
  check_quantized_layer(x, weight, bias);
  Keywords keywords;
  if (!arguments[kLinearKernel].isNone()) {
    keywords.kernel = arguments[kLinearKernel].toStringView();
    reporting_refusals(kQuantizedLinear, [&] { planner::check_kernel_name(*keywords.kernel); });
  }
  if (x.is_meta()) return return_from(op, stack, empty_rows_of(x, weight.n()));

  check_memory(kQuantizedLinear, x, "x");
  check_memory(kQuantizedLinear, bias, "bias");
  const StepsOnly guard;
  const Quantized stored = weight.stored();
  Tensor rows = as_matrix(x);
  if (weight.order().defined()) rows = rows.index_select(1, weight.order());
  return_from(op, stack, with_rows_of(x, quantized_product(rows, stored, bias, keywords)));
}

void run_quantized_linear_backward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::IValue* arguments = arguments_of(op, stack);
  const Tensor& grad = arguments[kLinearX].toTensor();
  QuantizedWeight weight(arguments + kLinearWeight, kQuantizedLinear, "weight");
  const c10::List<bool> wanted = arguments[kLinearBias].toBoolList();
  const StepsOnly guard;
  const Tensor rows = as_matrix(grad);
  Tensor grad_x;
  if (wanted.get(0)) {
    grad_x = with_rows_of(grad, dispatch({Operator::mm, rows, weight.dequantized(), {}}));
  }
  return_from(op, stack, grad_x, wanted.get(1) ? rows.sum(0) : Tensor());
}

void quantized_linear_with_autograd(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                    torch::jit::Stack* stack) {
  const c10::IValue* arguments = arguments_of(op, stack);
  const Tensor x = tensor_or_none(arguments[kLinearX]);
  const Tensor bias = tensor_or_none(arguments[kLinearBias]);
  TORCH_CHECK_NOT_IMPLEMENTED(!has_tangent(x, bias),
                              "mygemm::quantized_linear has no forward-mode derivative");
  if (!autograd::compute_requires_grad(x, bias)) return redispatch_below_autograd(op, keys, stack);
  const auto saved = saved_weight(arguments + kLinearWeight);
  redispatch_below_autograd(op, keys, stack);
  record_backward<kQuantizedLinearBackward>("MygemmQuantizedLinearBackward",
                                            {stack->back().toTensor()}, saved, x, bias);
}

template <c10::DeviceType kDevice>
void quantized_linear_with_autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  cast_and_run(op, stack, kDevice, {kLinearX, kLinearBias}, {kLinearWeight});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  using Key = c10::DispatchKey;
  using torch::CppFunction;
  define(library, c10::str(kQuantizedLinear, "(Tensor x, ", weight_schema(),
                           ", Tensor? bias=None, *, str? kernel=None) -> Tensor"));
  implement_everywhere<run_quantized_linear>(library, kQuantizedLinear);
  library.impl(kQuantizedLinear, Key::Autograd,
               CppFunction::makeFromBoxedFunction<quantized_linear_with_autograd>());
  library.impl(kQuantizedLinear, Key::AutocastCPU,
               CppFunction::makeFromBoxedFunction<quantized_linear_with_autocast<at::kCPU>>());
  library.impl(kQuantizedLinear, Key::AutocastCUDA,
               CppFunction::makeFromBoxedFunction<quantized_linear_with_autocast<at::kCUDA>>());

  define(library, c10::str(kQuantizedLinearBackward, "(Tensor grad, ", weight_schema(),
                           ", bool[2] wanted) -> (Tensor, Tensor)"));
  implement_everywhere<run_quantized_linear_backward>(library, kQuantizedLinearBackward);
  library.impl(kQuantizedLinearBackward, Key::Autograd, autograd::autogradNotImplementedFallback());
}

}  // namespace mygemm::binding
