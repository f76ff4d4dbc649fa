// aten's products, each with aten's signature, restated as a Call and offered to `route`. An empty
// answer leaves the call to aten. Where aten's rules are stricter than ours, they are tested here.
#pragma once

#include <ATen/Context.h>
#include <ATen/native/GroupedMMUtils.h>
#include <ATen/native/Resize.h>

#include <optional>

#include "binding/call.h"
#include "binding/routing.h"
#include "binding/settings.h"

namespace mygemm::binding::forms {

using at::Scalar;
using at::ScalarType;
using at::Tensor;
using Answer = std::optional<Tensor>;

/// An out or in-place form answers with its destination.
inline Tensor* written(const Answer& answer, Tensor& out) { return answer ? &out : nullptr; }

// mm and bmm

template <Operator kOp>
Answer product(const Tensor& a, const Tensor& b) {
  return route(name_of(kOp), {kOp, a, b, {}});
}

template <Operator kOp>
Tensor* product_out(const Tensor& a, const Tensor& b, Tensor& out) {
  return written(route(name_of(kOp), {kOp, a, b, {}}, {out, /*resizable=*/true}), out);
}

// addmm and baddbmm

template <Operator kOp>
Answer sum(const Tensor& c, const Tensor& a, const Tensor& b, const Scalar& beta,
           const Scalar& alpha) {
  return route(name_of(kOp), {kOp, a, b, {}, c, beta, alpha});
}

template <Operator kOp>
Tensor* sum_out(const Tensor& c, const Tensor& a, const Tensor& b, const Scalar& beta,
                const Scalar& alpha, Tensor& out) {
  return written(route(name_of(kOp), {kOp, a, b, {}, c, beta, alpha}, {out, /*resizable=*/true}),
                 out);
}

template <Operator kOp>
Tensor* sum_in_place(Tensor& c, const Tensor& a, const Tensor& b, const Scalar& beta,
                     const Scalar& alpha) {
  return sum_out<kOp>(c, a, b, beta, alpha, c);
}

// The same four with out_dtype

inline Answer route_as(const Call& call, const Tensor& out = kNoTensor) {
  // They do not widen integers, and only addmm's resizes its `out`.
  if (!call.a.is_floating_point() && call.out_dtype() != call.a.scalar_type()) return std::nullopt;
  return route(name_of(call.op), call, {out, /*resizable=*/call.op == Operator::addmm});
}

template <Operator kOp>
Answer product_as(const Tensor& a, const Tensor& b, ScalarType dtype) {
  return route_as({kOp, a, b, {dtype, {}, {}}});
}

template <Operator kOp>
Tensor* product_as_out(const Tensor& a, const Tensor& b, ScalarType dtype, Tensor& out) {
  return written(route_as({kOp, a, b, {dtype, {}, {}}}, out), out);
}

template <Operator kOp>
Answer sum_as(const Tensor& c, const Tensor& a, const Tensor& b, ScalarType dtype,
              const Scalar& beta, const Scalar& alpha) {
  return route_as({kOp, a, b, {dtype, {}, {}}, c, beta, alpha});
}

template <Operator kOp>
Tensor* sum_as_out(const Tensor& c, const Tensor& a, const Tensor& b, ScalarType dtype,
                   const Scalar& beta, const Scalar& alpha, Tensor& out) {
  return written(route_as({kOp, a, b, {dtype, {}, {}}, c, beta, alpha}, out), out);
}

// addmv, dot and vdot. aten never computes these in TF32.

/// aten's addmv, unlike its addmm, converts a factor to the operands' 16 bits.
inline bool overflows_16_bits(const Scalar& factor, ScalarType dtype) {
  if (dtype == at::kHalf) return c10::overflows<at::Half>(factor.toComplexDouble());
  return dtype == at::kBFloat16 && c10::overflows<at::BFloat16>(factor.toComplexDouble());
}

/// The vector becomes a matrix of one row, for which the kernels are written. In batch-invariant
/// mode it becomes a column, since the order of a sum may depend on N, and must not on the rows.
inline Answer route_addmv(const Tensor& c, const Tensor& matrix, const Tensor& vector,
                          const Scalar& beta, const Scalar& alpha, const Tensor& out = kNoTensor) {
  if (matrix.dim() != 2 || vector.dim() != 1 || c.dim() > 1) return std::nullopt;
  if (has_names(c) || has_names(matrix) || has_names(vector)) return std::nullopt;
  const ScalarType dtype = matrix.scalar_type();
  if (overflows_16_bits(beta, dtype) || overflows_16_bits(alpha, dtype)) return std::nullopt;

  const bool as_column = is_batch_invariant();
  const std::int64_t new_dim = as_column ? 1 : 0;
  const Tensor a = as_column ? matrix : vector.unsqueeze(0);
  const Tensor b = as_column ? vector.unsqueeze(1) : matrix.t();
  const Tensor d = out.defined() ? out.unsqueeze(new_dim) : out;
  const Tensor addend = c.is_same(out) ? d : as_column ? c.unsqueeze(-1) : c;
  const at::NoTF32Guard no_tf32;
  Answer result = route("addmv", {Operator::addmm, a, b, {}, addend, beta, alpha}, {d});
  if (result && !out.defined()) result->squeeze_(new_dim);
  return result;
}

inline Answer addmv(const Tensor& c, const Tensor& matrix, const Tensor& vector, const Scalar& beta,
                    const Scalar& alpha) {
  return route_addmv(c, matrix, vector, beta, alpha);
}

inline Tensor* addmv_in_place(Tensor& c, const Tensor& matrix, const Tensor& vector,
                              const Scalar& beta, const Scalar& alpha) {
  if (c.dim() != 1) return nullptr;
  return written(route_addmv(c, matrix, vector, beta, alpha, c), c);
}

inline Tensor* addmv_out(const Tensor& c, const Tensor& matrix, const Tensor& vector,
                         const Scalar& beta, const Scalar& alpha, Tensor& out) {
  if (has_names(out)) return nullptr;
  if (matrix.dim() == 2 && out.sizes().equals({matrix.size(0)})) {
    return written(route_addmv(c, matrix, vector, beta, alpha, out), out);
  }
  // A matrix that views `out` cannot resize it, so this rare case takes a copy.
  if (out.dtype() != vector.dtype() || out.device() != vector.device()) return nullptr;
  const Answer result = forms::addmv(c, matrix, vector, beta, alpha);
  if (!result) return nullptr;
  at::native::resize_output(out, result->sizes());
  return &out.copy_(*result);
}

inline Answer route_dot(const char* name, const Tensor& a, const Tensor& b) {
  if (a.dim() != 1 || b.dim() != 1 || has_names(a) || has_names(b)) return std::nullopt;
  const at::NoTF32Guard no_tf32;
  Answer cell = route(name, {Operator::mm, a.unsqueeze(0), b.unsqueeze(1), {}});
  if (cell) cell->squeeze_();
  return cell;
}

inline Answer dot(const Tensor& a, const Tensor& b) { return route_dot("dot", a, b); }

inline Answer vdot(const Tensor& a, const Tensor& b) { return route_dot("vdot", a.conj(), b); }

// _addmm_activation

inline Answer route_activated(const Tensor& c, const Tensor& a, const Tensor& b, const Scalar& beta,
                              const Scalar& alpha, bool use_gelu, const Tensor& out) {
  if (!a.is_floating_point()) return std::nullopt;
  // On CUDA, aten follows cuBLAS, whose GELU is the approximate one.
  const Activation gelu = a.is_cuda() ? Activation::gelu_tanh : Activation::gelu;
  return route("_addmm_activation",
               {Operator::addmm, a, b, {}, c, beta, alpha, use_gelu ? gelu : Activation::relu},
               {out, /*resizable=*/true});
}

inline Answer activated(const Tensor& c, const Tensor& a, const Tensor& b, const Scalar& beta,
                        const Scalar& alpha, bool use_gelu) {
  return route_activated(c, a, b, beta, alpha, use_gelu, kNoTensor);
}

inline Tensor* activated_out(const Tensor& c, const Tensor& a, const Tensor& b, const Scalar& beta,
                             const Scalar& alpha, bool use_gelu, Tensor& out) {
  return written(route_activated(c, a, b, beta, alpha, use_gelu, out), out);
}

// _int_mm, without the rules on sizes that cuBLAS puts on it

inline Answer route_int_mm(const Tensor& a, const Tensor& b, const Tensor& out) {
  if (a.scalar_type() != at::kChar) return std::nullopt;
  return route("_int_mm", {Operator::mm, a, b, {at::kInt, {}, {}}}, {out});
}

inline Answer int_mm(const Tensor& a, const Tensor& b) { return route_int_mm(a, b, kNoTensor); }

inline Tensor* int_mm_out(const Tensor& a, const Tensor& b, Tensor& out) {
  return out.is_contiguous() ? written(route_int_mm(a, b, out), out) : nullptr;
}

// _grouped_mm

inline Answer grouped_mm(const Tensor& a, const Tensor& b, const std::optional<Tensor>& offs,
                         const std::optional<Tensor>& bias, std::optional<ScalarType> dtype) {
  const Call call = grouped_call(a, b, tensor_or_none(offs), kNoTensor, {dtype, {}, {}});
  if (bias || aten_refuses_groups(call)) return std::nullopt;
  // Compiled code counts on aten's strides, which pad each row to 16 bytes.
  const Tensor out = at::native::create_grouped_gemm_output_tensor(a, b, offs, call.out_dtype());
  return route("_grouped_mm", call, {out});
}

}  // namespace mygemm::binding::forms
