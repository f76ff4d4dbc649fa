// A quantised weight as an operator takes it: eight arguments in a row. Those operators' kernels
// are boxed, so that one function reads the eight wherever they stand.
#pragma once

#include <ATen/core/stack.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "binding/quantized.h"

namespace mygemm::binding {

/// The eight in a schema, each name after `prefix`.
std::string weight_schema(const char* prefix = "");

/// The place of each.
enum WeightField : std::uint8_t {
  kWeightData,
  kWeightScales,
  kWeightOrder,
  kWeightFormat,
  kWeightGroupSize,
  kWeightN,
  kWeightK,
  kWeightDtype,
  kWeightFields
};

class QuantizedWeight {
 public:
  /// Raises unless the tensors have just the dtypes and sizes that the rest implies. `op` and
  /// `name` are for messages.
  QuantizedWeight(const c10::IValue* fields, const char* op, const char* name);

  bool is_stack() const { return scales_.dim() == 3; }
  c10::SymDimVector sizes() const;
  std::int64_t n() const { return n_; }
  std::int64_t k() const { return k_; }
  at::ScalarType dtype() const { return dtype_; }
  at::Device device() const { return data_.device(); }
  at::TensorOptions options() const { return data_.options().dtype(dtype_); }

  /// (K) or (E, K): the column of x that each stored column meets. Undefined if that is its own.
  const at::Tensor& order() const { return order_; }

  /// For the steps. It borrows from this object, which may have to copy its tensors first.
  Quantized stored();

  /// With its columns in x's order. On Meta, only its shape.
  at::Tensor dequantized();

 private:
  void check_tensor(const at::Tensor& tensor, const char* part, at::ScalarType dtype,
                    at::IntArrayRef matrix_sizes) const;

  const char* op_;
  const char* name_;
  at::Tensor data_;
  at::Tensor scales_;
  at::Tensor order_;
  WeightFormat format_;
  std::int64_t group_size_;
  std::int64_t n_;
  std::int64_t k_;
  at::ScalarType dtype_;
};

/// Rewrites the arguments, for activations of another dtype.
void convert_weight(c10::IValue* fields, const char* op, const char* name, at::ScalarType dtype);

inline const at::Tensor& tensor_or_none(const c10::IValue& value) {
  return value.isNone() ? kNoTensor : value.toTensor();
}

}  // namespace mygemm::binding
