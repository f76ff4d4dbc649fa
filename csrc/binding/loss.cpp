// The schemas and checks of linear_cross_entropy, and its kernels for autocast, Meta and the
// devices.
#include "binding/loss.h"

#include <algorithm>

#include "binding/autocast.h"
#include "binding/checks.h"
#include "mygemm/operators.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

constexpr const char* kLoss = "mygemm::linear_cross_entropy: ";

void check_loss_shapes(const LossCall& call) {
  const c10::SymIntArrayRef x = call.x.sym_sizes();
  const c10::SymIntArrayRef weight = call.weight.sym_sizes();
  const c10::SymIntArrayRef target = call.target.sym_sizes();
  const auto same = [](const c10::SymInt& a, const c10::SymInt& b) { return holds(a.sym_eq(b)); };
  TORCH_CHECK(x.size() == target.size() + 1 && weight.size() == 2 && same(x.back(), weight[1]) &&
                  std::equal(target.begin(), target.end(), x.begin(), same),
              kLoss, "x must be (..., H), weight (V, H) and target (...), but their shapes are ", x,
              ", ", weight, " and ", target);
  TORCH_CHECK(holds(weight[0].sym_gt(0)), kLoss,
              "there must be at least one class, but weight has shape ", weight);
  for (const c10::SymInt& size : weight) {
    // A symbolic size is checked when the real call comes, which spares the graph a guard.
    TORCH_CHECK(size.is_symbolic() || size <= kMaxExtent, kLoss, "no size may exceed ", kMaxExtent,
                ", but weight has shape ", weight);
  }
  TORCH_CHECK(
      !call.bias.defined() || (call.bias.dim() == 1 && same(call.bias.sym_size(0), weight[0])),
      kLoss, "linear_bias must have shape [", weight[0], "], not ", call.bias.sym_sizes());
}

void check_loss(const LossCall& call) {
  check_dense(kLossName, call.x, "x");
  check_like_x(kLossName, call.weight, "weight", call.x);
  if (call.bias.defined()) check_like_x(kLossName, call.bias, "linear_bias", call.x);
  check_beside_x(kLossName, call.target, "target", call.x);
  TORCH_CHECK(call.target.scalar_type() == at::kLong, kLoss,
              "target must hold classes as torch.int64, not ", spelled(call.target.scalar_type()));
  check_loss_shapes(call);
  TORCH_CHECK_VALUE(call.smoothing >= 0 && call.smoothing <= 1, kLoss,
                    "label_smoothing must be between 0 and 1, not ", call.smoothing);
}

LossResult loss_on_meta(c10::DispatchKeySet /*keys*/, const LossCall& call) {
  check_loss(call);
  const auto wide = [&x = call.x](c10::SymIntArrayRef sizes) {
    return x.new_empty_symint(sizes, at::toOpMathType(x.scalar_type()));
  };
  const auto sums = [&](Input input, const Tensor& tensor) {
    return call.wanted[input] ? wide(tensor.sym_sizes()) : Tensor();
  };
  return {call.reduction == LossReduction::none ? wide(call.target.sym_sizes()) : wide({}),
          wide({}),
          {sums(kInputA, call.x), sums(kInputB, call.weight), sums(kInputC, call.bias)}};
}

LossResult loss_on_device(c10::DispatchKeySet /*keys*/, const LossCall& call) {
  check_loss(call);
  check_memory(kLossName, call.x, "x");
  check_memory(kLossName, call.weight, "weight");
  check_memory(kLossName, call.target, "target");
  check_memory(kLossName, call.bias, "linear_bias");
  check_memory(kLossName, call.grad_losses, "the result's gradient");
  const StepsOnly guard;
  return cross_entropy(call);
}

/// A reduced loss has a scalar for a gradient, so the forward pass can make the inputs' gradients
/// while it has the logits. That spares the backward pass the product which would make them again.
Tensor decompose_loss(const Tensor& x, const Tensor& weight, const Tensor& target,
                      const std::optional<Tensor>& linear_bias, std::string_view reduction_name,
                      std::int64_t ignore_index, double smoothing) {
  const LossReduction reduction = reduction_of(reduction_name);
  const Tensor& bias = tensor_or_none(linear_bias);
  const InputMask needed{needs_gradient(x), needs_gradient(weight), needs_gradient(bias)};
  return dispatch_loss({x, weight, target, bias, reduction, ignore_index, smoothing, kNoTensor,
                        reduction == LossReduction::none ? InputMask{} : needed})
      .loss;
}

template <c10::DeviceType kDevice>
Tensor loss_with_autocast(const Tensor& x, const Tensor& weight, const Tensor& target,
                          const std::optional<Tensor>& bias, std::string_view reduction,
                          std::int64_t ignore_index, double smoothing) {
  const Autocast cast(kDevice);
  return mygemm::linear_cross_entropy(cast(x), cast(weight), target,
                                      optional_of(cast(tensor_or_none(bias))), reduction,
                                      ignore_index, smoothing);
}

/// Calls `invoke` with the private operator's handle and the arguments in the order of its schema.
template <class Invoke>
LossResult unfold_loss(const LossCall& call, const Invoke& invoke) {
  using Signature = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>(
      const Tensor&, const Tensor&, const Tensor&, const std::optional<Tensor>&, std::string_view,
      std::int64_t, double, const std::optional<Tensor>&, InputMask);
  static const auto handle = find_operator<Signature>("_cross_entropy_sums");
  const auto [loss, unit, x, weight, bias] =
      invoke(handle, call.x, call.weight, call.target, optional_of(call.bias),
             reduction_name(call.reduction), call.ignore_index, call.smoothing,
             optional_of(call.grad_losses), call.wanted);
  return {loss, unit, {x, weight, bias}};
}

}  // namespace

std::string_view reduction_name(LossReduction reduction) {
  constexpr std::string_view kNames[] = {"none", "mean", "sum"};
  return kNames[static_cast<int>(reduction)];
}

LossReduction reduction_of(std::string_view name) {
  for (const LossReduction reduction :
       {LossReduction::none, LossReduction::mean, LossReduction::sum}) {
    if (name == reduction_name(reduction)) return reduction;
  }
  C10_THROW_ERROR(ValueError, c10::str(kLoss, "unknown reduction '", name,
                                       "'; the choices are 'mean', 'sum' and 'none'"));
}

LossResult dispatch_loss(const LossCall& call) {
  return unfold_loss(
      call, [](const auto& handle, const auto&... arguments) { return handle.call(arguments...); });
}

LossResult redispatch_loss(c10::DispatchKeySet keys, const LossCall& call) {
  return unfold_loss(call, [keys](const auto& handle, const auto&... arguments) {
    return handle.redispatch(keys, arguments...);
  });
}

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  using Key = c10::DispatchKey;
  define(library,
         "linear_cross_entropy(Tensor x, Tensor weight, Tensor target, *, "
         "Tensor? linear_bias=None, str reduction='mean', int ignore_index=-100, "
         "float label_smoothing=0.0) -> Tensor");
  library.impl(kLossName, Key::CompositeImplicitAutograd, TORCH_FN(decompose_loss));
  library.impl(kLossName, Key::AutocastCPU, TORCH_FN(loss_with_autocast<at::kCPU>));
  library.impl(kLossName, Key::AutocastCUDA, TORCH_FN(loss_with_autocast<at::kCUDA>));

  define(library,
         "_cross_entropy_sums(Tensor x, Tensor weight, Tensor target, Tensor? bias, str reduction, "
         "int ignore_index, float smoothing, Tensor? grad_losses, bool[3] wanted) -> "
         "(Tensor, Tensor, Tensor, Tensor, Tensor)");
  library.impl("_cross_entropy_sums", Key::Meta, TORCH_FN(enter_loss<loss_on_meta>));
  library.impl("_cross_entropy_sums", Key::CompositeExplicitAutograd,
               TORCH_FN(enter_loss<loss_on_device>));
}

}  // namespace mygemm::binding
