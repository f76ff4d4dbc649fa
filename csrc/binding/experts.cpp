// The schemas of the layer of experts, and its kernels for autocast, Meta and the devices.
#include "binding/experts.h"

#include "binding/autocast.h"

namespace mygemm::binding {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

/// The router's weights keep their dtype: they are few, and multiply sums in float32. So do
/// weights that are about to be quantised.
template <c10::DeviceType kDevice>
Tensor experts_with_autocast(c10::DispatchKeySet /*keys*/, const ExpertCall& call) {
  const Autocast cast(kDevice);
  const auto weight = [&](const Tensor& tensor) { return call.fp8 ? tensor : cast(tensor); };
  return dispatch_experts(experts_operator(call.fp8),
                          {cast(call.x), weight(call.gate_up), weight(call.down), call.index,
                           call.weights, cast(call.gate_up_bias), cast(call.down_bias), call.gate});
}

ExpertResult experts_on_meta(const ExpertCall& call, bool keep) {
  check_arguments(call);
  const Tensor y = call.x.new_empty_symint(call.x.sym_sizes());
  if (!keep) return {y, {}, {}};
  const c10::SymInt slots = call.index.sym_numel();
  const auto integers = [&y](c10::SymIntArrayRef sizes) {
    return y.new_empty_symint(sizes, y.options().dtype(at::kInt));
  };
  return {y,
          y.new_empty_symint({slots, call.gate_up.sym_size(1)}),
          {integers(call.gate_up.sym_size(0)), integers(slots), integers(slots),
           integers(call.index.sym_sizes())}};
}

ExpertGradients experts_backward_on_meta(const ExpertBackwardCall& call) {
  const Tensor& grad = call.grad;
  const c10::SymInt experts = call.sorted.offsets.sym_size(0);
  const c10::SymInt hidden = grad.sym_size(1);
  const c10::SymInt factors = call.factors.sym_size(1);
  const auto options = grad.options().dtype(call.fp8_dtype.value_or(grad.scalar_type()));
  const auto matrices = [&](const c10::SymInt& rows, const c10::SymInt& columns,
                            bool column_major) {
    return column_major ? grad.new_empty_symint({experts, columns, rows}, options).mT()
                        : grad.new_empty_symint({experts, rows, columns}, options);
  };
  ExpertGradients gradients{grad.new_empty_symint(grad.sym_sizes()),
                            matrices(factors, hidden, call.column_major_gate_up),
                            matrices(hidden, factors / 2, call.column_major_down),
                            call.weights.new_empty_symint(call.weights.sym_sizes()),
                            grad.new_empty_symint({experts, factors}),
                            grad.new_empty_symint({experts, hidden})};
  for (std::size_t input = 0; input < gradients.size(); ++input) {
    if (!call.wanted[input]) gradients[input].reset();
  }
  return gradients;
}

ExpertResult experts_on_device(const ExpertCall& call, bool keep) {
  check_arguments(call);
  check_memory(call);
  const StepsOnly guard;
  return expert_forward(call, keep);
}

ExpertGradients experts_backward_on_device(const ExpertBackwardCall& call) {
  check_memory(call);
  const StepsOnly guard;
  return expert_backward(call);
}

template <auto kForward>
Tensor result_alone(c10::DispatchKeySet /*keys*/, const ExpertCall& call) {
  return kForward(call, /*keep=*/false).y;
}

template <auto kForward>
SixTensors result_and_kept(c10::DispatchKeySet /*keys*/, const ExpertCall& call) {
  const auto [y, factors, sorted] = kForward(call, /*keep=*/true);
  return {y, factors, sorted.offsets, sorted.slots, sorted.tokens, sorted.places};
}

template <auto kBackward>
SixTensors enter_experts_backward(const Tensor& grad, const OptionalTensor& x,
                                  const OptionalTensor& gate_up, const OptionalTensor& down,
                                  const OptionalTensor& index, const Tensor& weights,
                                  const OptionalTensor& down_bias, const Tensor& factors,
                                  const Tensor& offsets, const Tensor& slots, const Tensor& tokens,
                                  const Tensor& places, std::string_view activation,
                                  bool interleaved, std::optional<double> limit, double alpha,
                                  bool column_major_gate_up, bool column_major_down,
                                  DtypeCode fp8_dtype, ExpertMask wanted) {
  // A hook for saved tensors may hand them back with other strides.
  const Sorted sorted{offsets.contiguous(), slots.contiguous(), tokens.contiguous(),
                      places.contiguous()};
  return std::tuple_cat(
      kBackward({grad, tensor_or_none(x), tensor_or_none(gate_up), tensor_or_none(down),
                 tensor_or_none(index), weights, tensor_or_none(down_bias), factors, sorted,
                 gate_of(activation, interleaved, limit, alpha), column_major_gate_up,
                 column_major_down, keywords_of(fp8_dtype, {}, {}).out_dtype, wanted}));
}

template <auto kForward, auto kBackward>
void implement_experts(torch::Library& library) {
  implement_experts_operators<result_alone<kForward>>(library);
  implement_experts_forward_operators<result_and_kept<kForward>>(library);
  library.impl("_experts_backward", TORCH_FN(enter_experts_backward<kBackward>));
}

}  // namespace

const c10::TypedOperatorHandle<ExpertSignature<Tensor>>& experts_operator(bool fp8) {
  static const auto handle = find_operator<ExpertSignature<Tensor>>("experts");
  static const auto twin = find_operator<ExpertSignature<Tensor>>("_fp8_experts");
  return fp8 ? twin : handle;
}

const c10::TypedOperatorHandle<ExpertSignature<SixTensors>>& experts_forward_operator(bool fp8) {
  static const auto handle = find_operator<ExpertSignature<SixTensors>>("_experts_forward");
  static const auto twin = find_operator<ExpertSignature<SixTensors>>("_fp8_experts_forward");
  return fp8 ? twin : handle;
}

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  constexpr const char* kArguments =
      "(Tensor x, Tensor gate_up, Tensor down, Tensor index, Tensor weights, *, "
      "str activation='silu', Tensor? gate_up_bias=None, Tensor? down_bias=None, "
      "bool interleaved=False, float? limit=None, float alpha=1.702) -> ";
  constexpr const char* kSixTensors = "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)";
  define(library, c10::str("experts", kArguments, "Tensor"));
  define(library, c10::str("_fp8_experts", kArguments, "Tensor"));
  define(library, c10::str("_experts_forward", kArguments, kSixTensors));
  define(library, c10::str("_fp8_experts_forward", kArguments, kSixTensors));
  define(library,
         c10::str("_experts_backward(Tensor grad, Tensor? x, Tensor? gate_up, Tensor? down, "
                  "Tensor? index, Tensor weights, Tensor? down_bias, Tensor factors, "
                  "Tensor offsets, Tensor slots, Tensor tokens, Tensor places, str activation, "
                  "bool interleaved, float? limit, float alpha, bool column_major_gate_up, "
                  "bool column_major_down, int? fp8_dtype, bool[6] wanted) -> ",
                  kSixTensors));
}

TORCH_LIBRARY_IMPL(mygemm, AutocastCPU, library) {
  implement_experts_operators<experts_with_autocast<at::kCPU>>(library);
}

TORCH_LIBRARY_IMPL(mygemm, AutocastCUDA, library) {
  implement_experts_operators<experts_with_autocast<at::kCUDA>>(library);
}

TORCH_LIBRARY_IMPL(mygemm, Meta, library) {
  implement_experts<experts_on_meta, experts_backward_on_meta>(library);
}

TORCH_LIBRARY_IMPL(mygemm, CompositeExplicitAutograd, library) {
  implement_experts<experts_on_device, experts_backward_on_device>(library);
}

}  // namespace mygemm::binding
