// The functions of mygemm/operators.h.
#include "binding/experts.h"
#include "binding/linear.h"
#include "binding/matmul.h"
#include "binding/operators.h"
#include "mygemm/operators.h"

namespace mygemm {

using binding::dispatch;
using binding::Operator;
using OutDType = std::optional<at::ScalarType>;
using Name = std::optional<std::string_view>;

at::Tensor mm(const at::Tensor& a, const at::Tensor& b, OutDType out_dtype, Name precision,
              Name kernel) {
  return dispatch({Operator::mm, a, b, {out_dtype, precision, kernel}});
}

at::Tensor bmm(const at::Tensor& a, const at::Tensor& b, OutDType out_dtype, Name precision,
               Name kernel) {
  return dispatch({Operator::bmm, a, b, {out_dtype, precision, kernel}});
}

at::Tensor addmm(const at::Tensor& c, const at::Tensor& a, const at::Tensor& b,
                 const at::Scalar& beta, const at::Scalar& alpha, OutDType out_dtype,
                 Name precision, Name kernel) {
  return dispatch({Operator::addmm, a, b, {out_dtype, precision, kernel}, c, beta, alpha});
}

at::Tensor baddbmm(const at::Tensor& c, const at::Tensor& a, const at::Tensor& b,
                   const at::Scalar& beta, const at::Scalar& alpha, OutDType out_dtype,
                   Name precision, Name kernel) {
  return dispatch({Operator::baddbmm, a, b, {out_dtype, precision, kernel}, c, beta, alpha});
}

at::Tensor matmul(const at::Tensor& a, const at::Tensor& b, OutDType out_dtype, Name precision,
                  Name kernel) {
  return binding::matmul(a, b, {out_dtype, precision, kernel});
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias, Name activation, OutDType out_dtype,
                  Name precision, Name kernel) {
  return binding::linear(x, weight, bias, activation, {out_dtype, precision, kernel});
}

at::Tensor scaled_mm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& scale_a,
                     const at::Tensor& scale_b, const std::optional<at::Tensor>& bias,
                     at::ScalarType out_dtype, Name kernel) {
  return dispatch(binding::scaled_call(a, b, scale_a, scale_b, binding::tensor_or_none(bias),
                                       {out_dtype, std::nullopt, kernel}));
}

at::Tensor scaled_mm(const at::Tensor& a, const at::Tensor& b, double scale_a, double scale_b,
                     const std::optional<at::Tensor>& bias, at::ScalarType out_dtype, Name kernel) {
  return binding::scale_by_numbers(a, b, scale_a, scale_b, bias, binding::code_of(out_dtype),
                                   kernel);
}

at::Tensor scaled_grouped_mm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& scale_a,
                             const at::Tensor& scale_b, const std::optional<at::Tensor>& offs,
                             OutDType out_dtype, Name kernel) {
  return dispatch(binding::scaled_grouped_call(
      a, b, scale_a, scale_b, binding::tensor_or_none(offs), {out_dtype, std::nullopt, kernel}));
}

at::Tensor symmetric_mm(const at::Tensor& a, const at::Tensor& b,
                        const std::optional<at::Tensor>& c, const at::Scalar& beta,
                        const at::Scalar& alpha, Name precision, Name kernel) {
  return dispatch({Operator::symmetric_mm,
                   a,
                   b,
                   {{}, precision, kernel},
                   binding::tensor_or_none(c),
                   beta,
                   alpha});
}

at::Tensor grouped_mm(const at::Tensor& a, const at::Tensor& b,
                      const std::optional<at::Tensor>& offs, const std::optional<at::Tensor>& bias,
                      OutDType out_dtype, Name precision, Name kernel) {
  return dispatch(binding::grouped_call(a, b, binding::tensor_or_none(offs),
                                        binding::tensor_or_none(bias),
                                        {out_dtype, precision, kernel}));
}

at::Tensor gated_linear(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                        std::string_view activation, Name precision, Name kernel) {
  return binding::gated_linear(x, gate, up, activation, precision, kernel);
}

at::Tensor gated_mlp(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                     const at::Tensor& down, std::string_view activation) {
  static const auto handle = binding::find_operator<decltype(gated_mlp)>("gated_mlp");
  return handle.call(x, gate, up, down, activation);
}

at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight,
                                const at::Tensor& target,
                                const std::optional<at::Tensor>& linear_bias,
                                std::string_view reduction, std::int64_t ignore_index,
                                double label_smoothing) {
  static const auto handle =
      binding::find_operator<decltype(linear_cross_entropy)>("linear_cross_entropy");
  return handle.call(x, weight, target, linear_bias, reduction, ignore_index, label_smoothing);
}

at::Tensor experts(const at::Tensor& x, const at::Tensor& gate_up, const at::Tensor& down,
                   const at::Tensor& index, const at::Tensor& weights, std::string_view activation,
                   const std::optional<at::Tensor>& gate_up_bias,
                   const std::optional<at::Tensor>& down_bias, bool interleaved,
                   std::optional<double> limit, double alpha) {
  return binding::experts_operator().call(x, gate_up, down, index, weights, activation,
                                          gate_up_bias, down_bias, interleaved, limit, alpha);
}

}  // namespace mygemm
