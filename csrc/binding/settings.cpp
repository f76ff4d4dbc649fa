#include "binding/settings.h"

#include <ATen/Context.h>
#include <c10/util/env.h>
#include <torch/library.h>

#include <atomic>
#include <cstdint>
#include <stdexcept>

namespace mygemm::binding {
namespace {

// For the whole process, not the thread, because the backward pass runs on a thread of its own.
std::atomic<bool> batch_invariant{false};
std::atomic<std::int64_t> invariant_products{0};

void set_batch_invariant(bool enabled) {
  batch_invariant.store(enabled, std::memory_order_relaxed);
}

std::int64_t read_invariant_products() {
  return invariant_products.load(std::memory_order_relaxed);
}

enum class Tf32Override : std::uint8_t { none, forbids, may_force };

/// NVIDIA defines the value 0 alone. The variable is read once, when first needed, so a program may
/// still set it after its imports.
Tf32Override tf32_override() {
  static const Tf32Override value = [] {
    const std::optional<std::string> text = c10::utils::get_env("NVIDIA_TF32_OVERRIDE");
    if (!text) return Tf32Override::none;
    return text == "0" ? Tf32Override::forbids : Tf32Override::may_force;
  }();
  return value;
}

bool is_tf32_forbidden() {
  return at::NoTF32Guard::should_disable_tf32() || tf32_override() == Tf32Override::forbids;
}

/// allow_tf32, set_float32_matmul_precision, fp32_precision and TORCH_ALLOW_TF32_CUBLAS_OVERRIDE
/// all end in the value read here. allowTF32CuBLAS() would throw once a program has mixed them.
at::Float32Precision pytorch_setting() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL);
}

Precision precision_of(const Call& call) {
  if (!has_precision(call)) return Precision::fp32;
  const Precision usual =
      pytorch_setting() == at::Float32Precision::TF32 ? Precision::tf32 : Precision::fp32;
  const OptionalName& name = call.keywords.precision;
  const Precision asked = name ? parse_precision(*name) : usual;
  return asked == Precision::tf32 && is_tf32_forbidden() ? Precision::fp32 : asked;
}

}  // namespace

Precision parse_precision(std::string_view name) {
  for (const Precision precision :
       {Precision::fp32, Precision::ieee, Precision::fp16x3, Precision::tf32}) {
    if (name == keyword_for(precision)) return precision;
  }
  throw std::invalid_argument(c10::str(
      "unknown precision '", name, "'; the choices are None, 'fp32', 'ieee', 'fp16x3' and 'tf32'"));
}

bool has_precision(const Call& call) {
  if (call.is_scaled()) return false;
  const at::ScalarType dtype = at::promoteTypes(call.a.scalar_type(), call.b.scalar_type());
  return dtype == at::kFloat || dtype == at::kComplexFloat;
}

Precision pytorch_precision() {
  const at::Float32Precision setting = pytorch_setting();
  const bool is_tf32 = setting == at::Float32Precision::TF32;
  const bool wants_tf32 = is_tf32 || tf32_override() == Tf32Override::may_force;
  if (wants_tf32 && !is_tf32_forbidden()) return Precision::tf32;
  // cuBLAS can emulate float32 on Tensor Cores, and later releases of PyTorch have a value for it.
  static const bool emulates = c10::utils::get_env("CUBLAS_EMULATE_SINGLE_PRECISION") == "1";
  const bool is_plain =
      is_tf32 || setting == at::Float32Precision::NONE || setting == at::Float32Precision::IEEE;
  return is_plain && !emulates ? Precision::ieee : Precision::fp32;
}

bool is_batch_invariant() { return batch_invariant.load(std::memory_order_relaxed); }

bool is_deterministic() {
  return at::globalContext().deterministicAlgorithms() &&
         !at::globalContext().deterministicAlgorithmsWarnOnly();
}

void count_if_invariant() {
  if (is_batch_invariant()) invariant_products.fetch_add(1, std::memory_order_relaxed);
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
  library.def("_invariant_products() -> int", &read_invariant_products);
}

}  // namespace mygemm::binding
