#include "binding/settings.h"

#include <ATen/Context.h>
#include <torch/library.h>

#include <atomic>
#include <stdexcept>

namespace mygemm::binding {
namespace {

// For the whole process, not the thread, because the backward pass runs on a thread of its own.
std::atomic<bool> batch_invariant{false};

bool is_batch_invariant() { return batch_invariant.load(std::memory_order_relaxed); }

void set_batch_invariant(bool enabled) {
  batch_invariant.store(enabled, std::memory_order_relaxed);
}

/// allow_tf32, set_float32_matmul_precision and fp32_precision all end in the value read here.
/// allowTF32CuBLAS() would throw once a program has mixed them.
bool pytorch_allows_tf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
             at::Float32Precision::TF32 &&
         !at::NoTF32Guard::should_disable_tf32();
}

Precision precision_of(const Call& call) {
  // Other dtypes ignore the option rather than refuse it, since autocast can turn the operands of
  // a call that was written for fp32 into 16-bit ones.
  if (call.op == Operator::scaled_mm) return Precision::fp32;
  const at::ScalarType dtype = at::promoteTypes(call.a.scalar_type(), call.b.scalar_type());
  if (dtype != at::kFloat && dtype != at::kComplexFloat) return Precision::fp32;
  if (call.keywords.precision) return parse_precision(*call.keywords.precision);
  return pytorch_allows_tf32() ? Precision::tf32 : Precision::fp32;
}

}  // namespace

Precision parse_precision(std::string_view name) {
  if (name == "fp32") return Precision::fp32;
  if (name == "ieee") return Precision::ieee;
  if (name == "fp16x3") return Precision::fp16x3;
  if (name == "tf32") return Precision::tf32;
  throw std::invalid_argument(c10::str(
      "unknown precision '", name, "'; the choices are None, 'fp32', 'ieee', 'fp16x3' and 'tf32'"));
}

Options options_of(const Call& call) {
  Options options;
  options.precision = precision_of(call);
  options.batch_invariant = is_batch_invariant();
  options.kernel = call.keywords.kernel.value_or(std::string_view());
  return options;
}

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  library.def("_is_batch_invariant() -> bool", &is_batch_invariant);
  library.def("_set_batch_invariant(bool enabled) -> ()", &set_batch_invariant);
}

}  // namespace mygemm::binding
