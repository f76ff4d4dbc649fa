// One call of any operator, in the one form that every layer of the binding handles.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace mygemm::binding {

enum class Operator : std::uint8_t { mm, bmm, addmm, baddbmm };

constexpr const char* name_of(Operator op) {
  constexpr const char* kNames[] = {"mm", "bmm", "addmm", "baddbmm"};
  return kNames[static_cast<int>(op)];
}

constexpr bool takes_c(Operator op) { return op == Operator::addmm || op == Operator::baddbmm; }

/// The rank of A, B and the result.
constexpr std::int64_t rank_of(Operator op) {
  return op == Operator::bmm || op == Operator::baddbmm ? 3 : 2;
}

constexpr Operator operator_for(std::int64_t rank, bool with_c) {
  if (rank == 3) return with_c ? Operator::baddbmm : Operator::bmm;
  return with_c ? Operator::addmm : Operator::mm;
}

/// The options that end every schema, as the caller wrote them.
struct Keywords {
  std::optional<at::ScalarType> out_dtype;
  std::optional<std::string_view> precision;
  std::optional<std::string_view> kernel;
};

// What mm and bmm put in place of the arguments that they lack.
inline const at::Tensor kNoTensor;
inline const at::Scalar kUnit = 1;

/// alpha * a @ b + beta * c. It borrows its arguments, so making one touches no reference count;
/// it must not outlive them.
struct Call {
  Operator op;
  const at::Tensor& a;
  const at::Tensor& b;
  Keywords keywords;
  const at::Tensor& c = kNoTensor;
  const at::Scalar& beta = kUnit;
  const at::Scalar& alpha = kUnit;

  at::ScalarType out_dtype() const { return keywords.out_dtype.value_or(a.scalar_type()); }
};

/// Unlike Scalar::equal, counts True as 1 and accepts a symbolic scalar, by fixing its value.
inline bool equals(const at::Scalar& scalar, double value) {
  return scalar.toComplexDouble() == c10::complex<double>(value);
}

}  // namespace mygemm::binding
