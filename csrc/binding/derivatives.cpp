#include "binding/derivatives.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/zeros_like.h>

#include "binding/checks.h"
#include "binding/operators.h"

namespace mygemm::binding {
namespace {

/// alpha * a @ b, with alpha applied before the rounding and without a second pass over the result.
at::Tensor product_times(const at::Tensor& a, const at::Tensor& b, const at::Scalar& alpha,
                         const Keywords& keywords) {
  if (equals(alpha, 1)) return dispatch({operator_for(a.dim(), /*with_c=*/false), a, b, keywords});
  const at::Tensor unread =
      a.new_empty({}, a.options().dtype(keywords.out_dtype.value_or(a.scalar_type())));
  return dispatch({operator_for(a.dim(), /*with_c=*/true), a, b, keywords, unread, 0, alpha});
}

at::Tensor conjugate(const at::Tensor& tensor) {
  return tensor.is_complex() ? tensor.conj() : tensor;
}

at::Tensor transposed(const at::Tensor& matrix) { return matrix.transpose(-2, -1); }

/// A real product accepts a complex factor whose imaginary part is 0, but a real tensor multiplied
/// by one would turn complex.
at::Tensor scaled(const at::Tensor& tensor, const at::Scalar& factor) {
  return tensor.mul(factor.isComplex() && !tensor.is_complex() ? factor.toDouble() : factor);
}

/// A grouped product has no C but its bias, so its two terms are added afterwards.
at::Tensor grouped_tangent(const Call& call, const Keywords& keywords) {
  const auto product = [&](const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
    return dispatch(grouped_call(a, b, call.offs, bias, keywords));
  };
  const at::Tensor a = call.a._fw_primal(kForwardLevel);
  const at::Tensor b = call.b._fw_primal(kForwardLevel);
  const at::Tensor& a_tangent = tangent_of(call.a);
  const at::Tensor& b_tangent = tangent_of(call.b);
  const at::Tensor& bias_tangent = tangent_of(call.c);
  if (a_tangent.defined()) {
    const at::Tensor first = product(a_tangent, b, bias_tangent);
    return b_tangent.defined() ? first.add(product(a, b_tangent, kNoTensor)) : first;
  }
  if (b_tangent.defined()) return product(a, b_tangent, bias_tangent);
  // An empty K leaves the bias alone, spread over its groups.
  return product(a.slice(-1, 0, 0), b.slice(-2, 0, 0), bias_tangent);
}

}  // namespace

bool is_column_major(const at::Tensor& matrix) {
  return is_known(matrix.sym_stride(-2).sym_eq(1)) &&
         is_known(matrix.sym_stride(-1).sym_eq(matrix.sym_size(-2))) &&
         is_known(matrix.sym_stride(-1).sym_ne(1));
}

at::Tensor gradient_of_group_bias(const at::Tensor& grad, const at::Tensor& offs, bool cuts_n) {
  if (grad.dim() == 3) return grad.sum(1);
  const at::Tensor rows = cuts_n ? transposed(grad) : grad;
  const at::Tensor ones = at::ones_symint({1, rows.sym_size(0)}, rows.options());
  // A sum is never rounded to TF32, whatever PyTorch's settings allow of a product.
  return dispatch(grouped_call(ones, rows, offs, kNoTensor, {std::nullopt, "fp32", std::nullopt}))
      .squeeze(1);
}

ForwardRecord ForwardRecord::of(const Call& call) {
  return {call.alpha,
          call.beta,
          std::optional<std::string>(call.keywords.precision),
          is_column_major(call.a),
          is_column_major(call.b),
          call.cut() == Cut::n};
}

std::vector<at::Tensor> input_gradients(const at::Tensor& grad, const at::Tensor& a,
                                        const at::Tensor& b, const at::Tensor& offs,
                                        const ForwardRecord& forward, InputMask wanted) {
  std::vector<at::Tensor> gradients(kInputCount);
  if (!grad.defined()) return gradients;
  if (wanted[kInputC] && offs.defined()) {
    gradients[kInputC] = gradient_of_group_bias(grad, offs, forward.cuts_n);
  } else if (wanted[kInputC]) {
    gradients[kInputC] = equals(forward.beta, 1) ? grad : scaled(grad, forward.beta.conj());
  }
  if (!wanted[kInputA] && !wanted[kInputB]) return gradients;

  // An fp32 gradient meets a bfloat16 operand as it is, in a mixed product whose result autograd
  // rounds. There is no such product in float16 or in groups, so there it is rounded first.
  const at::ScalarType dtype = (wanted[kInputA] ? b : a).scalar_type();
  const bool rounds = dtype == at::kHalf || offs.defined();
  const at::Tensor g = rounds && grad.scalar_type() != dtype ? grad.to(dtype) : grad;
  const auto product = [&forward, &offs](const at::Tensor& left, const at::Tensor& right) {
    // The ranks put the cut on the same axis as in the forward pass, whichever role it has now.
    if (offs.defined()) {
      return dispatch(grouped_call(left, right, offs, kNoTensor,
                                   {std::nullopt, forward.precision, std::nullopt}));
    }
    const bool mixed = left.scalar_type() != right.scalar_type();
    return product_times(
        left, right, forward.alpha.conj(),
        {mixed ? std::optional(at::kFloat) : std::nullopt, forward.precision, std::nullopt});
  };

  // A column-major input gets a column-major gradient, as the transpose of the transposed product.
  // Otherwise the gradient of w in x @ w.T would be copied on its way to w.grad.
  if (wanted[kInputA]) {
    gradients[kInputA] = forward.column_major_a ? transposed(product(conjugate(b), transposed(g)))
                                                : product(g, transposed(conjugate(b)));
  }
  if (wanted[kInputB]) {
    gradients[kInputB] = forward.column_major_b ? transposed(product(transposed(g), conjugate(a)))
                                                : product(transposed(conjugate(a)), g);
  }
  return gradients;
}

at::Tensor result_tangent(const Call& call, const at::Tensor& result) {
  const Keywords keywords{call.keywords.out_dtype, call.keywords.precision, std::nullopt};
  if (call.is_grouped()) return grouped_tangent(call, keywords);

  // The tangent is beta * c' + alpha * a' @ b + alpha * a @ b'. Each product takes the terms
  // before it as its C.
  at::Tensor sum = equals(call.beta, 0) ? kNoTensor : tangent_of(call.c);
  at::Scalar sum_factor = call.beta;
  const auto add_product = [&](const at::Tensor& a, const at::Tensor& b) {
    const Operator op = operator_for(a.dim(), /*with_c=*/true);
    sum = sum.defined() ? dispatch({op, a, b, keywords, sum, sum_factor, call.alpha})
                        : product_times(a, b, call.alpha, keywords);
    sum_factor = 1;
  };

  const at::Tensor& a_tangent = tangent_of(call.a);
  const at::Tensor& b_tangent = tangent_of(call.b);
  if (a_tangent.defined()) add_product(a_tangent, call.b._fw_primal(kForwardLevel));
  if (b_tangent.defined()) add_product(call.a._fw_primal(kForwardLevel), b_tangent);
  if (a_tangent.defined() || b_tangent.defined()) return sum;

  if (!sum.defined()) return at::zeros_like(result);
  return scaled(sum.to(result.scalar_type()).expand_symint(result.sym_sizes()), call.beta);
}

}  // namespace mygemm::binding
