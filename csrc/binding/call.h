// One call of any operator, in the one form that every layer of the binding handles.
#pragma once

#include <ATen/OpMathType.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/problem.h"

namespace mygemm::binding {

/// `linear` stands for the private operator that is left of a linear layer with an activation once
/// its input is a matrix. Its C, and scaled_mm's, is a bias that may be missing. So may
/// symmetric_mm's C. `gated_linear` likewise stands for a private operator on matrices,
/// activation(a @ b) * (a @ up), and holds `up` in C's place. grouped_mm's C is a bias with a line
/// for each group, and may be missing too.
enum class Operator : std::uint8_t {
  mm,
  bmm,
  addmm,
  baddbmm,
  linear,
  scaled_mm,
  symmetric_mm,
  gated_linear,
  grouped_mm,
  scaled_grouped_mm
};

constexpr const char* name_of(Operator op) {
  constexpr const char* kNames[] = {
      "mm",        "bmm",          "addmm",        "baddbmm",    "linear",
      "scaled_mm", "symmetric_mm", "gated_linear", "grouped_mm", "scaled_grouped_mm"};
  return kNames[static_cast<int>(op)];
}

constexpr bool takes_c(Operator op) { return op == Operator::addmm || op == Operator::baddbmm; }

constexpr bool takes_groups(Operator op) {
  return op == Operator::grouped_mm || op == Operator::scaled_grouped_mm;
}

/// What the schema calls the tensor in C's place.
constexpr const char* name_of_c(Operator op) {
  if (op == Operator::gated_linear) return "up";
  return takes_c(op) || op == Operator::symmetric_mm ? "c" : "bias";
}

/// The rank of A, B and the result. symmetric_mm also takes a batch, scaled_mm a batch on A,
/// and the grouped products have four forms.
constexpr std::int64_t rank_of(Operator op) {
  return op == Operator::bmm || op == Operator::baddbmm ? 3 : 2;
}

constexpr Operator operator_for(std::int64_t rank, bool with_c) {
  if (rank == 3) return with_c ? Operator::baddbmm : Operator::bmm;
  return with_c ? Operator::addmm : Operator::mm;
}

using OptionalName = std::optional<std::string_view>;

/// The options that end every schema, as the caller wrote them.
struct Keywords {
  std::optional<at::ScalarType> out_dtype;
  OptionalName precision;
  OptionalName kernel;
};

/// out_dtype as a schema holds it: an int, which takes a torch.dtype just as well. AOTInductor
/// (2.11) hands a ScalarType over in another numbering, so that float16 would arrive as float32.
using DtypeCode = std::optional<std::int64_t>;

inline DtypeCode code_of(std::optional<at::ScalarType> dtype) {
  return dtype ? DtypeCode(static_cast<std::int64_t>(*dtype)) : std::nullopt;
}

inline Keywords keywords_of(DtypeCode out_dtype, OptionalName precision, OptionalName kernel) {
  if (!out_dtype) return {std::nullopt, precision, kernel};
  TORCH_CHECK_VALUE(*out_dtype >= 0 && *out_dtype < static_cast<int>(at::ScalarType::Undefined),
                    "mygemm: out_dtype must be a torch.dtype, not ", *out_dtype);
  return {static_cast<at::ScalarType>(*out_dtype), precision, kernel};
}

// What mm and bmm put in place of the arguments that they lack.
inline const at::Tensor kNoTensor;
inline const at::Scalar kUnit = 1;

/// activation(alpha * a @ b + beta * c). It borrows its arguments, so making one touches no
/// reference count; it must not outlive them.
struct Call {
  Operator op;
  const at::Tensor& a;
  const at::Tensor& b;
  Keywords keywords;
  const at::Tensor& c = kNoTensor;
  const at::Scalar& beta = kUnit;
  const at::Scalar& alpha = kUnit;
  Activation activation = Activation::none;
  const at::Tensor& scale_a = kNoTensor;  ///< With scale_b, takes alpha's place. See scales.h.
  const at::Tensor& scale_b = kNoTensor;
  Structure structure = Structure::dense;  ///< Set if the tensors no longer show it.
  const at::Tensor& offs = kNoTensor;      ///< Where each group ends.

  at::ScalarType out_dtype() const {
    return keywords.out_dtype.value_or(is_scaled() ? at::kBFloat16 : a.scalar_type());
  }

  bool is_scaled() const { return op == Operator::scaled_mm || op == Operator::scaled_grouped_mm; }
  bool is_gated() const { return op == Operator::gated_linear; }
  const at::Tensor& up() const { return c; }

  /// Without offsets, a grouped_mm is a batch of whole products: see as_batch.
  bool is_grouped() const { return offs.defined(); }

  /// The axis that is cut is the one that the 3-D tensor, an operand or else the result, lacks.
  Cut cut() const {
    if (!is_grouped()) return Cut::none;
    return a.dim() == 3 ? Cut::n : b.dim() == 3 ? Cut::m : Cut::k;
  }

  bool has_c() const { return takes_c(op) || (c.defined() && !is_gated()); }
  bool has_factors() const { return has_c() || op == Operator::symmetric_mm; }

  /// The same call on other tensors.
  Call on(const at::Tensor& other_a, const at::Tensor& other_b, const at::Tensor& other_c) const {
    return {op,    other_a,    other_b, keywords, other_c,   beta,
            alpha, activation, scale_a, scale_b,  structure, offs};
  }

  /// Of a gated call, the gate's product.
  Call without_activation() const {
    return {
        operator_for(rank_of(op), has_c()), a, b, keywords, has_c() ? c : kNoTensor, beta, alpha};
  }

  /// The two factors of a gated call.
  Call gate_factor() const {
    return {Operator::linear, a, b, keywords, kNoTensor, kUnit, kUnit, activation};
  }
  Call up_factor() const { return {Operator::mm, a, up(), keywords}; }
};

inline Call gated_call(const at::Tensor& a, const at::Tensor& b, const at::Tensor& up,
                       Activation activation, const Keywords& keywords) {
  return {Operator::gated_linear, a, b, keywords, up, kUnit, kUnit, activation};
}

inline Call scaled_call(const at::Tensor& a, const at::Tensor& b, const at::Tensor& scale_a,
                        const at::Tensor& scale_b, const at::Tensor& bias,
                        const Keywords& keywords) {
  return {Operator::scaled_mm, a,       b,      keywords, bias, kUnit, kUnit,
          Activation::none,    scale_a, scale_b};
}

inline Call grouped_call(const at::Tensor& a, const at::Tensor& b, const at::Tensor& offs,
                         const at::Tensor& bias, const Keywords& keywords) {
  return {Operator::grouped_mm, a,         b,         keywords,         bias, kUnit, kUnit,
          Activation::none,     kNoTensor, kNoTensor, Structure::dense, offs};
}

inline Call scaled_grouped_call(const at::Tensor& a, const at::Tensor& b, const at::Tensor& scale_a,
                                const at::Tensor& scale_b, const at::Tensor& offs,
                                const Keywords& keywords) {
  return {Operator::scaled_grouped_mm,
          a,
          b,
          keywords,
          kNoTensor,
          kUnit,
          kUnit,
          Activation::none,
          scale_a,
          scale_b,
          Structure::dense,
          offs};
}

/// Hands `run` the bmm or baddbmm that a checked grouped_mm without offsets comes to.
template <class Run>
at::Tensor as_batch(const Call& call, const Run& run) {
  const at::Tensor rows = call.has_c() ? call.c.unsqueeze(1) : kNoTensor;
  return run(Call{operator_for(3, call.has_c()), call.a, call.b, call.keywords, rows});
}

inline const at::Tensor& tensor_or_none(const std::optional<at::Tensor>& tensor) {
  return tensor ? *tensor : kNoTensor;
}

inline std::optional<at::Tensor> optional_of(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

inline bool is_summed_in_float32(at::ScalarType dtype) {
  return dtype == at::kHalf || dtype == at::kBFloat16 || dtype == at::kFloat;
}

/// In the dtype of its sums.
inline at::Tensor widened(const at::Tensor& tensor) {
  return tensor.to(at::toOpMathType(tensor.scalar_type()));
}

/// Unlike Scalar::equal, counts True as 1 and accepts a symbolic scalar, by fixing its value.
inline bool equals(const at::Scalar& scalar, double value) {
  return scalar.toComplexDouble() == c10::complex<double>(value);
}

}  // namespace mygemm::binding
