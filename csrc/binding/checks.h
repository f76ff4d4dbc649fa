// The one argument check, shared by every operator and every device, Meta included.
#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "binding/call.h"

namespace mygemm::binding {

/// Raises unless the call describes a product that we can compute. Tensors that do not fit are a
/// RuntimeError, as in PyTorch; a bad option is a ValueError. Symbolic sizes stay symbolic.
void check_arguments(const Call& call);

/// Raises unless the argument `name` of the operator `op` is a strided tensor.
void check_dense(const char* op, const at::Tensor& tensor, const char* name);

/// Raises unless that argument is also on the device of x.
void check_beside_x(const char* op, const at::Tensor& tensor, const char* name,
                    const at::Tensor& x);

/// Raises unless it also has the dtype of x, and that is float16, bfloat16, float32 or float64.
void check_like_x(const char* op, const at::Tensor& tensor, const char* name, const at::Tensor& x);

/// A tensor with elements but no memory: a parameter that FSDP has freed, or one of the zero
/// tensors of forward mode. Its address is null or just past it, and a kernel would fault.
bool lacks_memory(const at::Tensor& tensor);

/// Raises if the argument `name` of the operator `op`, or any input of a call, lacks memory.
void check_memory(const char* op, const at::Tensor& tensor, const char* name);
void check_memory(const Call& call);

/// As Python spells it.
std::string spelled(at::ScalarType dtype);

/// Where sizes are symbolic and unknown, the condition is assumed now and asserted at run time.
inline bool holds(const c10::SymBool& condition) {
  return condition.expect_true(__FILE__, __LINE__);
}

inline bool has_shape(const at::Tensor& tensor, c10::SymIntArrayRef expected) {
  const c10::SymIntArrayRef sizes = tensor.sym_sizes();
  const auto same = [](const c10::SymInt& a, const c10::SymInt& b) { return holds(a.sym_eq(b)); };
  return std::equal(sizes.begin(), sizes.end(), expected.begin(), expected.end(), same);
}

/// A condition on sizes that depend on data counts as false.
inline bool is_known(const c10::SymBool& condition) {
  return condition.guard_or_false(__FILE__, __LINE__);
}

/// For a call that passed the check, on a device for which the library has no code.
[[noreturn]] void refuse_device(const Call& call);

/// Calls into the PyTorch-free layers, whose refusals become a ValueError that names the operator.
template <class Function>
auto reporting_refusals(const char* op, const Function& function) {
  try {
    return function();
  } catch (const std::invalid_argument& refusal) {
    C10_THROW_ERROR(ValueError, c10::str("mygemm::", op, ": ", refusal.what()));
  }
}

template <class Function>
auto reporting_refusals(Operator op, const Function& function) {
  return reporting_refusals(name_of(op), function);
}

}  // namespace mygemm::binding
