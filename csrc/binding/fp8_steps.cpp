// One function is a step's kernel for Meta and the devices. On Meta it ends once it has allocated.
#include "binding/fp8_steps.h"

#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include <tuple>

#include "binding/backend.h"
#include "binding/checks.h"
#include "binding/describe.h"
#include "binding/expert_steps.h"
#include "binding/fused_product.h"
#include "binding/gate.h"
#include "binding/mlp_steps.h"
#include "binding/operators.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

constexpr const char* kFp8Quantize = "_fp8_quantize";
constexpr const char* kFp8GatedMm = "_fp8_gated_mm";
constexpr const char* kFp8GateBackward = "_fp8_gate_backward";

std::int64_t lines_of(Blocks blocks) { return static_cast<std::int64_t>(blocks); }

Blocks blocks_of(const char* op, std::int64_t lines) {
  TORCH_CHECK_VALUE(lines == 0 || lines == 1 || lines == kScaleBlock, "mygemm::", op,
                    ": a block has 1 or 128 lines, or 0 for no copy, not ", lines);
  return static_cast<Blocks>(lines);
}

void check_quantizable(const char* op, const Tensor& matrix, const char* name,
                       const Tensor& first) {
  check_beside_x(op, matrix, name, first);
  check_memory(op, matrix, name);
  TORCH_CHECK(matrix.dim() == 2 && is_summed_in_float32(matrix.scalar_type()), "mygemm::", op, ": ",
              name, " must be a matrix of float16, bfloat16 or float32, but has shape ",
              matrix.sym_sizes(), " and dtype ", spelled(matrix.scalar_type()));
}

c10::SymBool has_whole_blocks(const c10::SymInt& size) { return (size % kScaleBlock).sym_eq(0); }

std::tuple<Tensor, Tensor, Tensor, Tensor> quantize_step(const Tensor& x, std::int64_t rows,
                                                         std::int64_t columns,
                                                         const std::optional<Tensor>& bottom) {
  check_quantizable(kFp8Quantize, x, "x", x);
  c10::SymDimVector sizes(x.sym_sizes());
  if (bottom) {
    check_quantizable(kFp8Quantize, *bottom, "bottom", x);
    TORCH_CHECK(has_shape(*bottom, sizes) && holds(has_whole_blocks(sizes[0])),
                "mygemm::", kFp8Quantize,
                ": x and bottom must have one shape, with a multiple of 128 rows, ", "but have ",
                x.sym_sizes(), " and ", bottom->sym_sizes());
    sizes[0] *= 2;
  }
  const StepsOnly guard;
  const Fp8Pair copies =
      Fp8Pair::empty(x, sizes, blocks_of(kFp8Quantize, rows), blocks_of(kFp8Quantize, columns));
  if (!x.is_meta()) {
    const std::int64_t height = x.size(0);
    quantize_into(bottom ? copies.narrow(0, 0, height) : copies, x);
    if (bottom) quantize_into(copies.narrow(0, height, height), *bottom);
  }
  return {copies.rows.values, copies.rows.scales, copies.columns.values, copies.columns.scales};
}

/// Runs the product with the gate and the quantising in its epilogue, if it should.
bool gate_in_epilogue(const Fp8Matrix& x, const Fp8Matrix& gate_up, Activation activation,
                      const Fp8Matrix& hidden, const Tensor& factors) {
  const std::int64_t width = hidden.values.size(1);
  const Fp8Matrix gate = gate_up.narrow(0, 0, width);
  const Tensor b = gate.values.t();
  const Tensor scale_b = gate.scales.t();
  const Call call = scaled_call(x.values, b, x.scales, scale_b, kNoTensor, {});
  FusedProduct product = FusedProduct::of(call);
  Problem& problem = product.problem;
  problem.epilogue = EpilogueKind::gated;
  problem.activation = activation;
  problem.keeps_factors = factors.defined();
  problem.d.dtype = DType::e4m3;
  // Where K is one block, their shapes alone may pass for scales by row.
  problem.scale_a = Scale::line_blocks;
  problem.scale_b = Scale::square_blocks;
  if (!product.should_run()) return false;

  Operands& operands = product.operands;
  operands.scale_strides_a = operand_matrix(x.scales).strides;
  operands.scale_strides_b = operand_matrix(gate_up.scales).strides;
  operands.to_up = width * gate_up.values.stride(0);
  operands.scale_d = hidden.scales.mutable_data_ptr<float>();
  operands.factors = factors.defined() ? factors.mutable_data_ptr() : nullptr;
  product.run(kFp8GatedMm, hidden.values);
  return true;
}

std::tuple<Tensor, Tensor, Tensor> gated_product_step(const Tensor& x, const Tensor& x_scales,
                                                      const Tensor& gate_up,
                                                      const Tensor& gate_up_scales,
                                                      std::string_view activation_name,
                                                      std::int64_t dtype, bool keep) {
  const StepsOnly guard;
  const Activation activation = activation_of(kFp8GatedMm, activation_name);
  const Tensor b = gate_up.t();
  const Tensor scale_b = gate_up_scales.t();
  const Call call = scaled_call(x, b, x_scales, scale_b, kNoTensor,
                                keywords_of(dtype, std::nullopt, std::nullopt));
  check_arguments(call);
  const c10::SymInt width = gate_up.sym_size(0) / 2;
  const c10::SymInt depth = (x.sym_size(-1) + (kScaleBlock - 1)) / kScaleBlock;
  TORCH_CHECK(x.dim() == 2 && holds((gate_up.sym_size(0) % (2 * kScaleBlock)).sym_eq(0)) &&
                  has_shape(x_scales, {x.sym_size(0), depth}) &&
                  has_shape(gate_up_scales, {gate_up.sym_size(0) / kScaleBlock, depth}),
              "mygemm::", kFp8GatedMm,
              ": x must be in blocks of 1 x 128, and each half of gate_up in whole 128 x 128");

  const Fp8Matrix hidden = Fp8Matrix::empty(x, {x.sym_size(0), width}, Blocks::lines);
  const auto new_factors = [&] {
    return x.new_empty_symint({x.sym_size(0), gate_up.sym_size(0)},
                              x.options().dtype(call.out_dtype()));
  };
  const Tensor factors = keep ? new_factors() : Tensor();
  const auto fuses = [&] {
    return x.is_cuda() && call.out_dtype() == at::kBFloat16 &&
           gate_in_epilogue({x, x_scales}, {gate_up, gate_up_scales}, activation, hidden, factors);
  };
  if (!x.is_meta() && !fuses())
    quantize_into({hidden, {}}, apply_gate(multiply(call, factors), plain_gate(activation)));
  return {hidden.values, hidden.scales, factors};
}

void quantize_gate_backward(const Tensor& grad_hidden, const Tensor& factors, Activation activation,
                            const Fp8Pair& grad_factors, const Fp8Pair& hidden) {
  if (!has_kernels(factors) || factors.scalar_type() == at::kFloat ||
      !is_aligned(factors.const_data_ptr()) || !is_aligned(grad_hidden.const_data_ptr())) {
    quantize_into(grad_factors, gate_backward(grad_hidden, factors, activation));
    return quantize_into(hidden, apply_gate(factors, plain_gate(activation)));
  }
  const int width = size_of_dim(grad_hidden, 1);
  run_pass(factors.device(), QuantizeGateStep{activation,
                                              operand_matrix(factors).dtype,
                                              size_of_dim(factors, 0),
                                              width,
                                              factors.const_data_ptr(),
                                              grad_hidden.const_data_ptr(),
                                              {grad_factors.narrow(1, 0, width).destination(),
                                               grad_factors.narrow(1, width, width).destination(),
                                               hidden.destination()}});
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> gate_backward_step(
    const Tensor& grad_hidden, const Tensor& factors, std::string_view activation_name,
    std::int64_t rows, std::int64_t columns, std::int64_t hidden_columns) {
  const char* const op = kFp8GateBackward;
  const Activation activation = activation_of(op, activation_name);
  check_quantizable(op, grad_hidden, "grad_hidden", grad_hidden);
  check_quantizable(op, factors, "factors", grad_hidden);
  TORCH_CHECK(factors.dtype() == grad_hidden.dtype() &&
                  has_shape(factors, {grad_hidden.sym_size(0), grad_hidden.sym_size(1) * 2}) &&
                  holds(has_whole_blocks(grad_hidden.sym_size(1))),
              "mygemm::", op, ": grad_hidden must be (M, I) and factors (M, 2I), of one dtype, ",
              "where I is a multiple of 128");
  const StepsOnly guard;
  const Fp8Pair grads =
      Fp8Pair::empty(factors, factors.sym_sizes(), blocks_of(op, rows), blocks_of(op, columns));
  const Fp8Pair hidden =
      Fp8Pair::empty(factors, grad_hidden.sym_sizes(), Blocks::none, blocks_of(op, hidden_columns));
  // A hook for saved tensors may hand the factors back with other strides.
  if (!factors.is_meta())
    quantize_gate_backward(grad_hidden.contiguous(), factors.contiguous(), activation, grads,
                           hidden);
  return {grads.rows.values,    grads.rows.scales,     grads.columns.values,
          grads.columns.scales, hidden.columns.values, hidden.columns.scales};
}

void implement_fp8_steps(torch::Library& library) {
  library.impl(kFp8Quantize, TORCH_FN(quantize_step));
  library.impl(kFp8GatedMm, TORCH_FN(gated_product_step));
  library.impl(kFp8GateBackward, TORCH_FN(gate_backward_step));
}

}  // namespace

Fp8Pair dispatch_quantize(const Tensor& top, Blocks rows, Blocks columns, const Tensor& bottom) {
  static const auto handle = find_operator<decltype(quantize_step)>(kFp8Quantize);
  const auto [values, scales, values_t, scales_t] =
      handle.call(top, lines_of(rows), lines_of(columns), optional_of(bottom));
  return {{values, scales}, {values_t, scales_t}};
}

Tensor dispatch_fp8_product(const Fp8Matrix& a, const Fp8Matrix& b, at::ScalarType dtype,
                            const Tensor& bias) {
  return dispatch(
      scaled_call(a.values, b.values.t(), a.scales, b.scales.t(), bias, {dtype, {}, {}}));
}

std::pair<Fp8Matrix, Tensor> dispatch_fp8_gated_product(const Fp8Matrix& x,
                                                        const Fp8Matrix& gate_up,
                                                        std::string_view activation,
                                                        at::ScalarType dtype, bool keep) {
  static const auto handle = find_operator<decltype(gated_product_step)>(kFp8GatedMm);
  const auto [values, scales, factors] = handle.call(
      x.values, x.scales, gate_up.values, gate_up.scales, activation, *code_of(dtype), keep);
  return {{values, scales}, factors};
}

std::pair<Fp8Pair, Fp8Matrix> dispatch_fp8_gate_backward(const Tensor& grad_hidden,
                                                         const Tensor& factors,
                                                         std::string_view activation, Blocks rows,
                                                         Blocks columns, Blocks hidden) {
  static const auto handle = find_operator<decltype(gate_backward_step)>(kFp8GateBackward);
  const auto [values, scales, values_t, scales_t, hidden_values, hidden_scales] = handle.call(
      grad_hidden, factors, activation, lines_of(rows), lines_of(columns), lines_of(hidden));
  return {{{values, scales}, {values_t, scales_t}}, {hidden_values, hidden_scales}};
}

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  define(library,
         "_fp8_quantize(Tensor x, int rows, int columns, Tensor? bottom=None) -> "
         "(Tensor, Tensor, Tensor, Tensor)");
  define(library,
         "_fp8_gated_mm(Tensor x, Tensor x_scales, Tensor gate_up, Tensor gate_up_scales, "
         "str activation, int dtype, bool keep) -> (Tensor, Tensor, Tensor)");
  define(library,
         "_fp8_gate_backward(Tensor grad_hidden, Tensor factors, str activation, int rows, "
         "int columns, int hidden) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
  library.def("_check_has_fp8(Device device) -> ()", &check_has_fp8);
}

TORCH_LIBRARY_IMPL(mygemm, Autograd, library) {
  for (const char* name : {kFp8Quantize, kFp8GatedMm, kFp8GateBackward})
    library.impl(name, torch::autograd::autogradNotImplementedFallback());
}

TORCH_LIBRARY_IMPL(mygemm, Meta, library) { implement_fp8_steps(library); }

TORCH_LIBRARY_IMPL(mygemm, CompositeExplicitAutograd, library) { implement_fp8_steps(library); }

}  // namespace mygemm::binding
