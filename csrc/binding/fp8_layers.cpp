// A linear layer and a gated MLP with every product in block-scaled e4m3.
//
//   result             x in 1 x 128       times  the weight in 128 x 128
//   x's gradient       grad in 1 x 128    times  the transposed weight in 128 x 128
//   weight's gradient  grad.T in 1 x 128  times  x.T in 128 x 128
//
// B always has squares, which cost the main loop nothing. Of x only the transposed copy is saved.
// A weight is quantised again in the backward pass: a copy that was kept would undo FSDP's
// sharding. Each tensor is read in the dtype that it has and gets its gradient in that, so autocast
// has only the result's dtype to choose.
#include <string>

#include "binding/autocast.h"
#include "binding/backward.h"
#include "binding/checks.h"
#include "binding/derivatives.h"
#include "binding/fp8_steps.h"
#include "binding/linear.h"
#include "binding/operators.h"

namespace mygemm::binding {
namespace {

using at::ScalarType;
using at::Tensor;

constexpr const char* kFp8Linear = "_fp8_linear";
constexpr const char* kFp8GatedMlp = "_fp8_gated_mlp";

Fp8Matrix weight_copy(const Tensor& weight, const Tensor& bottom = kNoTensor) {
  return dispatch_quantize(weight, Blocks::squares, Blocks::none, bottom).rows;
}

Fp8Matrix transposed_weight_copy(const Tensor& weight, const Tensor& bottom = kNoTensor) {
  return dispatch_quantize(weight, Blocks::none, Blocks::squares, bottom).columns;
}

Fp8Pair input_copies(const Tensor& rows, bool weight_trains) {
  return dispatch_quantize(rows, Blocks::lines, blocks_if(weight_trains, Blocks::squares));
}

Fp8Pair gradient_copies(const Tensor& grad, bool for_input, bool for_weight) {
  if (!for_input && !for_weight) return {};
  return dispatch_quantize(grad, blocks_if(for_input, Blocks::lines),
                           blocks_if(for_weight, Blocks::lines));
}

/// What is saved has no history, so a second derivative would come out as zero.
void refuse_second_derivative() {
  TORCH_CHECK_NOT_IMPLEMENTED(!c10::GradMode::is_enabled(),
                              "a layer in fp8 has no second derivative, so its backward pass "
                              "cannot run with create_graph=True");
}

template <class... Tensors>
void refuse_tangents(const Tensors&... tensors) {
  TORCH_CHECK_NOT_IMPLEMENTED(!has_tangent(tensors...),
                              "a layer in fp8 has no forward-mode derivative");
}

void check_weight(const char* op, const Tensor& weight, const char* name, const Tensor& x,
                  const c10::SymInt& depth) {
  check_beside_x(op, weight, name, x);
  TORCH_CHECK(weight.dim() == 2 && holds(weight.sym_size(1).sym_eq(depth)), "mygemm::", op, ": ",
              name, " must be a matrix of ", depth, " columns, but has shape ", weight.sym_sizes());
}

Tensor checked_rows(const char* op, const Tensor& x) {
  check_dense(op, x, "x");
  TORCH_CHECK(x.dim() > 0, "mygemm::", op, ": x must have at least one dimension");
  return as_matrix(x);
}

ScalarType result_dtype(DtypeCode out_dtype, const Tensor& x) {
  return keywords_of(out_dtype, {}, {}).out_dtype.value_or(x.scalar_type());
}

/// Those of x, the weight and the bias.
variable_list fp8_linear_gradients(const Tensor& grad, Wanted wanted, const Tensor& x_values,
                                   const Tensor& x_scales, const Tensor& weight, ScalarType x_dtype,
                                   ScalarType weight_dtype) {
  refuse_second_derivative();
  const Fp8Pair grads = gradient_copies(grad, wanted[0], wanted[1]);
  variable_list gradients(3);
  if (wanted[0])
    gradients[0] = dispatch_fp8_product(grads.rows, transposed_weight_copy(weight), x_dtype);
  if (wanted[1])
    gradients[1] = dispatch_fp8_product(grads.columns, {x_values, x_scales}, weight_dtype);
  if (wanted[2]) gradients[2] = grad.sum(0, /*keepdim=*/false, at::kFloat);
  return gradients;
}

Tensor fp8_linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& optional_bias,
                  DtypeCode out_dtype) {
  const Tensor& bias = tensor_or_none(optional_bias);
  const Tensor rows = checked_rows(kFp8Linear, x);
  check_weight(kFp8Linear, weight, "weight", x, rows.sym_size(1));
  refuse_tangents(x, weight, bias);
  const bool weight_trains = needs_gradient(weight);
  const Fp8Pair input = below_autograd([&] { return input_copies(rows, weight_trains); });

  // Activation checkpointing stops its recomputation at the last tensor saved, before the product.
  const auto node =
      make_node<Backward<fp8_linear_gradients>>("MygemmFp8LinearBackward", rows, weight, bias);
  const bool records = autograd::compute_requires_grad(rows, weight, bias);
  if (records) {
    node->save(input.columns.values, input.columns.scales, only_if(needs_gradient(rows), weight),
               x.scalar_type(), weight.scalar_type());
  }
  const Tensor result = below_autograd([&] {
    return dispatch_fp8_product(input.rows, weight_copy(weight), result_dtype(out_dtype, x), bias);
  });
  if (records) {
    autograd::set_history(result, node);
    CreationHooks<HeldNode>::fire(node);
  }
  return with_rows_of(x, result);
}

/// Those of x, gate, up and down. Unless `is_apart`, the gate's rows are followed by up's.
variable_list fp8_mlp_gradients(const Tensor& grad, Wanted wanted, const Tensor& x_values,
                                const Tensor& x_scales, const Tensor& gate, const Tensor& up,
                                const Tensor& down, const Tensor& factors,
                                const std::string& activation, bool is_apart, ScalarType x_dtype,
                                ScalarType weight_dtype) {
  refuse_second_derivative();
  const bool for_gate_up = wanted[1] || wanted[2];
  const bool for_factors = wanted[0] || for_gate_up;
  const c10::SymInt width = factors.sym_size(1) / 2;
  const Fp8Pair grads = gradient_copies(grad, for_factors, wanted[3]);
  // down's gradient needs only the hidden values, which do not depend on their gradient.
  auto [grad_factors, hidden] = dispatch_fp8_gate_backward(
      for_factors
          ? dispatch_fp8_product(grads.rows, transposed_weight_copy(down), factors.scalar_type())
          : factors.new_zeros_symint({factors.sym_size(0), width}),
      factors, activation, blocks_if(wanted[0], Blocks::lines),
      blocks_if(for_gate_up, Blocks::lines), blocks_if(wanted[3], Blocks::squares));

  // The weights' gradients are large, so each copy is freed after its last use.
  variable_list gradients(4);
  if (wanted[0]) {
    gradients[0] = dispatch_fp8_product(std::exchange(grad_factors.rows, {}),
                                        transposed_weight_copy(gate, up), x_dtype);
  }
  if (wanted[3])
    gradients[3] = dispatch_fp8_product(grads.columns, std::exchange(hidden, {}), weight_dtype);
  if (!for_gate_up) return gradients;
  gradients[1] = dispatch_fp8_product(grad_factors.columns, {x_values, x_scales}, weight_dtype);
  if (is_apart) {
    // Each half lies as its weight does, so it becomes that weight's .grad without a copy.
    const Tensor both = gradients[1].view_symint({2, width, x_values.sym_size(0)});
    gradients[1] = only_if(wanted[1], both.select(0, 0));
    gradients[2] = only_if(wanted[2], both.select(0, 1));
  }
  return gradients;
}

Tensor fp8_gated_mlp(const Tensor& x, const Tensor& gate, const std::optional<Tensor>& optional_up,
                     const Tensor& down, std::string_view activation, DtypeCode out_dtype) {
  const Tensor& up = tensor_or_none(optional_up);
  const Tensor rows = checked_rows(kFp8GatedMlp, x);
  check_weight(kFp8GatedMlp, gate, "gate", x, rows.sym_size(1));
  check_weight(kFp8GatedMlp, down, "down", x, gate.sym_size(0) / (up.defined() ? 1 : 2));
  refuse_tangents(x, gate, up, down);
  const ScalarType dtype = result_dtype(out_dtype, x);
  const bool records = autograd::compute_requires_grad(rows, gate, up, down);
  const bool gate_up_trains = autograd::compute_requires_grad(gate, up);
  const Fp8Pair input = below_autograd([&] { return input_copies(rows, gate_up_trains); });
  const std::pair<Fp8Matrix, Tensor> gated = below_autograd([&] {
    return dispatch_fp8_gated_product(input.rows, weight_copy(gate, up), activation, dtype,
                                      records);
  });

  const auto node =
      make_node<Backward<fp8_mlp_gradients>>("MygemmFp8GatedMlpBackward", rows, gate, up, down);
  if (records) {
    const bool for_x = needs_gradient(rows);
    node->save(input.columns.values, input.columns.scales, only_if(for_x, gate), only_if(for_x, up),
               only_if(for_x || gate_up_trains, down), gated.second, std::string(activation),
               up.defined(), x.scalar_type(), gate.scalar_type());
  }
  const Tensor result =
      below_autograd([&] { return dispatch_fp8_product(gated.first, weight_copy(down), dtype); });
  if (records) {
    autograd::set_history(result, node);
    CreationHooks<HeldNode>::fire(node);
  }
  return with_rows_of(x, result);
}

/// Both layers' schemas end with the result's dtype.
template <c10::DeviceType kDevice>
void choose_autocast_dtype(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Autocast guard(kDevice);
  if (stack->back().isNone()) stack->back() = code_of(at::autocast::get_autocast_dtype(kDevice));
  op.callBoxed(stack);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  using Key = c10::DispatchKey;
  using torch::CppFunction;
  define(
      library,
      "_fp8_linear(Tensor x, Tensor weight, Tensor? bias=None, *, int? out_dtype=None) -> Tensor");
  define(library,
         "_fp8_gated_mlp(Tensor x, Tensor gate, Tensor? up, Tensor down, *, str activation='silu', "
         "int? out_dtype=None) -> Tensor");
  library.impl(kFp8Linear, Key::CompositeImplicitAutograd, TORCH_FN(fp8_linear));
  library.impl(kFp8GatedMlp, Key::CompositeImplicitAutograd, TORCH_FN(fp8_gated_mlp));
  for (const char* name : {kFp8Linear, kFp8GatedMlp}) {
    library.impl(name, Key::AutocastCPU,
                 CppFunction::makeFromBoxedFunction<choose_autocast_dtype<at::kCPU>>());
    library.impl(name, Key::AutocastCUDA,
                 CppFunction::makeFromBoxedFunction<choose_autocast_dtype<at::kCUDA>>());
  }
}

}  // namespace mygemm::binding
