#include "binding/describe.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>

#include "binding/activation.h"
#include "binding/scales.h"

namespace mygemm::binding {
namespace {

Scalar integer_scalar(std::int64_t value) { return {static_cast<double>(value), 0, value}; }
Scalar complex_scalar(c10::complex<double> value) { return {value.real(), value.imag(), 0}; }

Scalar scalar_of(const at::Scalar& value, at::ScalarType out_dtype) {
  switch (out_dtype) {
    case at::kChar:
      return integer_scalar(value.toChar());
    case at::kByte:
      return integer_scalar(value.toByte());
    case at::kShort:
      return integer_scalar(value.toShort());
    case at::kInt:
      return integer_scalar(value.toInt());
    case at::kLong:
      return integer_scalar(value.toLong());
    case at::kComplexFloat:
      return complex_scalar(c10::complex<double>(value.toComplexFloat()));
    case at::kComplexDouble:
      return complex_scalar(value.toComplexDouble());
    case at::kDouble:
      return {value.toDouble(), 0, 0};
    default:
      return {value.toFloat(), 0, 0};  // 16-bit products are scaled in fp32 too.
  }
}

bool is_zero(const Scalar& scalar) { return scalar.real == 0 && scalar.imag == 0; }

DType checked_dtype_of(at::ScalarType dtype) {
  const std::optional<DType> ours = dtype_of(dtype);
  TORCH_INTERNAL_ASSERT(ours.has_value());
  return *ours;
}

/// PyTorch puts no bound on a stride that no index multiplies. The planner and the launchers turn
/// strides into bytes, which such a one could overflow.
std::int64_t bounded_stride(const at::Tensor& tensor, std::int64_t dim) {
  const std::int64_t stride = tensor.stride(dim);
  return stride > kMaxExtent && (tensor.size(dim) == 1 || tensor.numel() == 0) ? 0 : stride;
}

/// A dimension that is missing or has size 1 is repeated through stride 0.
Matrix broadcast_matrix(const at::Tensor& tensor) {
  const auto stride = [&tensor](std::int64_t dim) {
    return -dim > tensor.dim() || tensor.size(dim) == 1 ? 0 : bounded_stride(tensor, dim);
  };
  return {checked_dtype_of(tensor.scalar_type()),
          {stride(-3), stride(-2), stride(-1)},
          is_aligned(tensor.const_data_ptr())};
}

/// A group's line of the bias is repeated along its rows or, where N is cut, its columns.
Matrix bias_of_groups(const at::Tensor& bias, Cut cut) {
  Matrix matrix = broadcast_matrix(bias);
  matrix.strides = {matrix.strides.row, 0, matrix.strides.col};
  return cut == Cut::n ? matrix.transposed() : matrix;
}

/// Whether the two start at one element. An address alone does not tell: tensors with no elements,
/// and those with no memory, such as fake ones, all count from null.
bool start_together(const at::Tensor& a, const at::Tensor& b) {
  return a.const_data_ptr() == b.const_data_ptr() && a.dtype() == b.dtype() && a.numel() != 0 &&
         (a.is_alias_of(b) || a.storage().data() != nullptr);
}

/// Whether every index steps alike along a dimension of `a` and one of `b`.
bool step_alike(const at::Tensor& a, std::int64_t dim_a, const at::Tensor& b, std::int64_t dim_b) {
  return a.size(dim_a) == b.size(dim_b) &&
         (a.size(dim_a) == 1 || a.stride(dim_a) == b.stride(dim_b));
}

const float* scale_address(const at::Tensor& scale) {
  return scale.defined() ? scale.const_data_ptr<float>() : nullptr;
}

std::intptr_t address_of(const at::Tensor& tensor) {
  return reinterpret_cast<std::intptr_t>(tensor.const_data_ptr());
}

}  // namespace

std::optional<DType> dtype_of(at::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
      return DType::f16;
    case at::kBFloat16:
      return DType::bf16;
    case at::kFloat:
      return DType::f32;
    case at::kDouble:
      return DType::f64;
    case at::kComplexFloat:
      return DType::c64;
    case at::kComplexDouble:
      return DType::c128;
    case at::kChar:
      return DType::i8;
    case at::kByte:
      return DType::u8;
    case at::kShort:
      return DType::i16;
    case at::kInt:
      return DType::i32;
    case at::kLong:
      return DType::i64;
    case at::kFloat8_e4m3fn:
      return DType::e4m3;
    case at::kFloat8_e5m2:
      return DType::e5m2;
    default:
      return std::nullopt;
  }
}

Matrix operand_matrix(const at::Tensor& tensor) {
  return {checked_dtype_of(tensor.scalar_type()),
          {tensor.dim() == 3 ? bounded_stride(tensor, -3) : 0, bounded_stride(tensor, -2),
           bounded_stride(tensor, -1)},
          is_aligned(tensor.const_data_ptr())};
}

at::Tensor outline_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  const std::size_t elements = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), /*itemsize=*/1, tensor.storage_offset());
  return at::empty({static_cast<std::int64_t>(elements)}, tensor.options().device(at::kMeta))
      .as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
}

c10::SymDimVector result_sizes(const Call& call) {
  const c10::SymIntArrayRef a = call.a.sym_sizes();
  c10::SymDimVector sizes(a.begin(), a.end());
  sizes.back() = call.b.sym_sizes().back();
  if (call.cut() == Cut::n) sizes.erase(sizes.begin());
  if (call.cut() == Cut::k) sizes.insert(sizes.begin(), call.offs.sym_size(0));
  return sizes;
}

Factors factors_of(const Call& call) {
  if (!call.has_factors()) return {};
  const Scalar alpha = scalar_of(call.alpha, call.out_dtype());
  const Scalar beta = scalar_of(call.beta, call.out_dtype());
  // An empty sum stays 0 even if alpha is infinite.
  const bool reads_product = !is_zero(alpha) && call.a.size(-1) != 0;
  return {reads_product ? alpha : kOne, beta, reads_product, call.has_c() && !is_zero(beta)};
}

Structure structure_of(const Call& call) {
  if (call.is_grouped()) return Structure::dense;
  const at::Tensor& a = call.a;
  const at::Tensor& b = call.b;
  const bool is_transpose = start_together(a, b) && !a.is_neg() && !b.is_neg() &&
                            step_alike(a, -2, b, -1) && step_alike(a, -1, b, -2) &&
                            (a.dim() == 2 || step_alike(a, 0, b, 0));
  if (!is_transpose) return call.structure;
  return a.is_conj() == b.is_conj() ? Structure::gram : Structure::hermitian;
}

bool weights_lie_alike(const Call& call) {
  return step_alike(call.b, 0, call.up(), 0) && step_alike(call.b, 1, call.up(), 1);
}

Problem problem_of(const Call& call, const Factors& factors, const at::Tensor& out) {
  const c10::IntArrayRef a = call.a.sizes();
  Problem problem;
  problem.cut = call.cut();
  problem.batch = problem.grouped() ? call.offs.size(0) : a.size() == 3 ? a[0] : 1;
  problem.m = a[a.size() - 2];
  problem.n = call.b.sizes().back();
  problem.k = factors.reads_product ? a.back() : 0;
  problem.a = operand_matrix(call.a);
  problem.b = operand_matrix(call.b);
  problem.d = {checked_dtype_of(call.out_dtype()), {problem.m * problem.n, problem.n, 1}, true};
  if (problem.cut == Cut::m || problem.cut == Cut::n) problem.d.strides.batch = 0;
  if (out.defined()) {
    // A contiguous tensor may have any stride on a size of 1, and those above suit every kernel.
    if (!out.is_contiguous()) problem.d = operand_matrix(out);
    problem.d.aligned = is_aligned(out.const_data_ptr());
  }
  problem.c = {problem.dtype(), {}, true};
  problem.has_c = factors.reads_c;
  if (problem.has_c) {
    problem.c = problem.grouped() ? bias_of_groups(call.c, problem.cut) : broadcast_matrix(call.c);
  }
  if (can_fuse_activation(call)) problem.activation = call.activation;
  problem.complex_factors = factors.alpha.imag != 0 || factors.beta.imag != 0;
  if (call.is_scaled()) {
    const bool in_blocks = has_block_scales(call);
    problem.epilogue = EpilogueKind::scaled;
    problem.scale_a = ScaledOperand::a_of(call).kind(in_blocks);
    problem.scale_b = ScaledOperand::b_of(call).kind(in_blocks);
  }
  if (call.is_gated()) {
    problem.epilogue = EpilogueKind::gated;
    problem.b.aligned = problem.b.aligned && is_aligned(call.up().const_data_ptr());
  }
  if (problem.epilogue == EpilogueKind::linear && !is_integer(problem.dtype()) && problem.k > 0) {
    problem.structure = structure_of(call);
    // The real sums of a Gram matrix come out symmetric by themselves, which saves mirroring them.
    const bool is_symmetric_anyway =
        problem.structure == Structure::gram && !problem.has_c && !is_complex(problem.dtype());
    if (call.op == Operator::symmetric_mm && !is_symmetric_anyway) {
      problem.structure = Structure::symmetric;
    }
  }
  return problem;
}

Operands operands_of(const Call& call, const Factors& factors) {
  Operands operands{call.a.const_data_ptr(),
                    call.b.const_data_ptr(),
                    factors.reads_c ? call.c.const_data_ptr() : nullptr,
                    nullptr,
                    factors.alpha,
                    factors.beta,
                    scale_address(call.scale_a),
                    scale_address(call.scale_b),
                    call.is_gated() ? address_of(call.up()) - address_of(call.b) : 0,
                    call.is_grouped() ? call.offs.const_data_ptr<std::int32_t>() : nullptr};
  if (call.is_scaled()) {
    const bool in_blocks = has_block_scales(call);
    operands.scale_strides_a = ScaledOperand::a_of(call).scale_strides(in_blocks);
    operands.scale_strides_b = ScaledOperand::b_of(call).scale_strides(in_blocks);
  }
  return operands;
}

}  // namespace mygemm::binding
