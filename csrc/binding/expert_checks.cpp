#include "binding/expert_checks.h"

#include <cmath>

#include "binding/activation.h"
#include "binding/checks.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

constexpr const char* kExperts = "mygemm::experts: ";
constexpr std::string_view kClampedSilu = "clamped_silu";

template <class Visit>
void for_each_input(const ExpertCall& call, const Visit& visit) {
  visit(call.x, "x");
  visit(call.gate_up, "gate_up");
  visit(call.down, "down");
  visit(call.index, "index");
  visit(call.weights, "weights");
  if (call.gate_up_bias.defined()) visit(call.gate_up_bias, "gate_up_bias");
  if (call.down_bias.defined()) visit(call.down_bias, "down_bias");
}

/// Does nothing for a missing bias.
void check_shape(const Tensor& tensor, const char* name, const char* form,
                 c10::SymIntArrayRef expected) {
  if (!tensor.defined()) return;
  TORCH_CHECK(has_shape(tensor, expected), kExperts, name, " must be ", form, ", which is ",
              expected, ", but has shape ", tensor.sym_sizes());
}

void check_expert_shapes(const ExpertCall& call) {
  const auto check_rank = [](const Tensor& tensor, const char* name, const char* form, int rank) {
    TORCH_CHECK(tensor.dim() == rank, kExperts, name, " must be ", form, ", but has shape ",
                tensor.sym_sizes());
  };
  check_rank(call.x, "x", "(T, H)", 2);
  check_rank(call.gate_up, "gate_up", "(E, 2I, H)", 3);
  check_rank(call.down, "down", "(E, H, I)", 3);
  check_rank(call.index, "index", "(T, top_k)", 2);
  const c10::SymInt tokens = call.x.sym_size(0);
  const c10::SymInt hidden = call.x.sym_size(1);
  const c10::SymInt experts = call.down.sym_size(0);
  const c10::SymInt width = call.down.sym_size(2);
  const c10::SymInt top_k = call.index.sym_size(1);
  check_shape(call.down, "down", "(E, H, I)", {experts, hidden, width});
  check_shape(call.gate_up, "gate_up", "(E, 2I, H)", {experts, width * 2, hidden});
  check_shape(call.index, "index", "(T, top_k)", {tokens, top_k});
  check_shape(call.weights, "weights", "(T, top_k)", {tokens, top_k});
  check_shape(call.gate_up_bias, "gate_up_bias", "(E, 2I)", {experts, width * 2});
  check_shape(call.down_bias, "down_bias", "(E, H)", {experts, hidden});

  // A symbolic size is checked when the real call comes, which spares the graph a guard.
  const c10::SymInt slots = tokens * top_k;
  TORCH_CHECK(slots.is_symbolic() || slots < kSlotLimit, kExperts, "T * top_k must be less than ",
              kSlotLimit, ", but index has shape ", call.index.sym_sizes());
  for (const c10::SymInt& size : {tokens, hidden, experts, width * 2}) {
    TORCH_CHECK(size.is_symbolic() || size <= kMaxExtent, kExperts, "no size may exceed ",
                kMaxExtent, ", but x has shape ", call.x.sym_sizes(), " and gate_up has shape ",
                call.gate_up.sym_sizes());
  }
}

void check_expert_dtypes(const ExpertCall& call) {
  const auto check_float = [](const Tensor& tensor, const char* name) {
    TORCH_CHECK(tensor.is_floating_point() && tensor.element_size() > 1, kExperts, name,
                " must be float16, bfloat16, float32 or float64, not ",
                spelled(tensor.scalar_type()));
  };
  const auto check_like_x = [dtype = call.x.scalar_type()](const Tensor& tensor, const char* name) {
    TORCH_CHECK(!tensor.defined() || tensor.scalar_type() == dtype, kExperts, name,
                " must have the dtype of x, ", spelled(dtype), ", not ",
                spelled(tensor.scalar_type()));
  };
  check_float(call.x, "x");
  check_float(call.weights, "weights");
  if (call.fp8) {
    TORCH_CHECK(is_summed_in_float32(call.x.scalar_type()) &&
                    is_summed_in_float32(call.down.scalar_type()) &&
                    call.gate_up.dtype() == call.down.dtype(),
                kExperts,
                "in fp8, x must be float16, bfloat16 or float32, and gate_up and down "
                "must share one of those");
    TORCH_CHECK(!call.gate_up_bias.defined() && !call.down_bias.defined(), kExperts,
                "in fp8 there are no biases");
  } else {
    check_like_x(call.gate_up, "gate_up");
    check_like_x(call.down, "down");
  }
  check_like_x(call.gate_up_bias, "gate_up_bias");
  check_like_x(call.down_bias, "down_bias");
  const at::ScalarType index = call.index.scalar_type();
  TORCH_CHECK(index == at::kLong || index == at::kInt, kExperts,
              "index must be int32 or int64, not ", spelled(index));
}

}  // namespace

Gate gate_of(std::string_view activation, bool interleaved, std::optional<double> limit,
             double alpha) {
  if (activation == kClampedSilu) {
    TORCH_CHECK_VALUE(limit.has_value(), kExperts, "'clamped_silu' needs a limit");
    TORCH_CHECK_VALUE(*limit >= 0, kExperts, "limit must be 0 or more, not ", *limit);
    TORCH_CHECK_VALUE(std::isfinite(alpha), kExperts, "alpha must be finite, not ", alpha);
    return {Activation::silu, interleaved, limit, alpha};
  }
  const std::optional<Activation> known = find_activation(activation);
  TORCH_CHECK_VALUE(known.has_value(), kExperts, "unknown activation '", activation,
                    "'; the choices are 'relu', 'gelu', 'gelu_tanh', 'silu' and 'clamped_silu'");
  TORCH_CHECK_VALUE(!limit && alpha == Gate().alpha, kExperts,
                    "limit and alpha belong to 'clamped_silu', not to '", activation, "'");
  return {*known, interleaved, limit, alpha};
}

std::string_view activation_name(const Gate& gate) {
  return gate.limit ? kClampedSilu : activation_name(gate.activation);
}

void check_arguments(const ExpertCall& call) {
  for_each_input(call, [&x = call.x](const Tensor& tensor, const char* name) {
    check_beside_x("experts", tensor, name, x);
  });
  check_expert_shapes(call);
  check_expert_dtypes(call);
}

void check_memory(const ExpertCall& call) {
  for_each_input(
      call, [](const Tensor& tensor, const char* name) { check_memory("experts", tensor, name); });
}

void check_memory(const ExpertBackwardCall& call) {
  check_memory("experts", call.grad, "the result's gradient");
  check_memory(ExpertCall{call.x, call.gate_up, call.down, call.index, call.weights, kNoTensor,
                          call.down_bias, call.gate});
}

}  // namespace mygemm::binding
