// The schemas of the operators that are one product each.
#include "binding/operators.h"

#include "binding/checks.h"

namespace mygemm::binding {
namespace {

using at::Tensor;
using Signature = Tensor(const Tensor&, const Tensor&, DtypeCode, OptionalName, OptionalName);
using SignatureWithC = Tensor(const Tensor&, const Tensor&, const Tensor&, const at::Scalar&,
                              const at::Scalar&, DtypeCode, OptionalName, OptionalName);
using SignatureWithActivation = Tensor(const Tensor&, const Tensor&, const std::optional<Tensor>&,
                                       std::string_view, DtypeCode, OptionalName, OptionalName);
using SignatureWithScales = Tensor(const Tensor&, const Tensor&, const Tensor&, const Tensor&,
                                   const std::optional<Tensor>&, DtypeCode, OptionalName);
using SymmetricSignature = Tensor(const Tensor&, const Tensor&, const std::optional<Tensor>&,
                                  const at::Scalar&, const at::Scalar&, OptionalName, OptionalName);
using GatedSignature = Tensor(const Tensor&, const Tensor&, const Tensor&, std::string_view,
                              OptionalName, OptionalName);
using GroupedSignature = Tensor(const Tensor&, const Tensor&, const std::optional<Tensor>&,
                                const std::optional<Tensor>&, DtypeCode, OptionalName,
                                OptionalName);

/// Calls `invoke` with the operator's handle and the arguments in the order of its schema.
template <class Invoke>
Tensor unfold(const Call& call, const Invoke& invoke) {
  static const auto mm = find_operator<Signature>("mm");
  static const auto bmm = find_operator<Signature>("bmm");
  static const auto addmm = find_operator<SignatureWithC>("addmm");
  static const auto baddbmm = find_operator<SignatureWithC>("baddbmm");
  static const auto mm_activation = find_operator<SignatureWithActivation>("_mm_activation");
  static const auto scaled_mm = find_operator<SignatureWithScales>("scaled_mm");
  static const auto scaled_grouped_mm = find_operator<SignatureWithScales>("scaled_grouped_mm");
  static const auto symmetric_mm = find_operator<SymmetricSignature>("symmetric_mm");
  static const auto gated_mm = find_operator<GatedSignature>("_gated_mm");
  static const auto grouped_mm = find_operator<GroupedSignature>("grouped_mm");

  const auto& [dtype, precision, kernel] = call.keywords;
  const DtypeCode out_dtype = code_of(dtype);
  if (takes_c(call.op)) {
    return invoke(call.op == Operator::addmm ? addmm : baddbmm, call.c, call.a, call.b, call.beta,
                  call.alpha, out_dtype, precision, kernel);
  }
  if (call.is_gated()) {
    return invoke(gated_mm, call.a, call.b, call.up(), activation_name(call.activation), precision,
                  kernel);
  }
  const std::optional<Tensor> bias = optional_of(call.c);
  if (call.op == Operator::linear) {
    return invoke(mm_activation, call.a, call.b, bias, activation_name(call.activation), out_dtype,
                  precision, kernel);
  }
  if (call.op == Operator::scaled_mm) {
    return invoke(scaled_mm, call.a, call.b, call.scale_a, call.scale_b, bias, out_dtype, kernel);
  }
  if (call.op == Operator::scaled_grouped_mm) {
    return invoke(scaled_grouped_mm, call.a, call.b, call.scale_a, call.scale_b,
                  optional_of(call.offs), out_dtype, kernel);
  }
  if (call.op == Operator::symmetric_mm) {
    return invoke(symmetric_mm, call.a, call.b, bias, call.beta, call.alpha, precision, kernel);
  }
  if (call.op == Operator::grouped_mm) {
    return invoke(grouped_mm, call.a, call.b, optional_of(call.offs), bias, out_dtype, precision,
                  kernel);
  }
  return invoke(call.op == Operator::mm ? mm : bmm, call.a, call.b, out_dtype, precision, kernel);
}

}  // namespace

Tensor dispatch(const Call& call) {
  return unfold(
      call, [](const auto& handle, const auto&... arguments) { return handle.call(arguments...); });
}

Tensor redispatch(c10::DispatchKeySet keys, const Call& call) {
  return unfold(call, [keys](const auto& handle, const auto&... arguments) {
    return handle.redispatch(keys, arguments...);
  });
}

Tensor run_unfused(const Call& call) {
  if (call.is_gated()) return dispatch(call.gate_factor()).mul(dispatch(call.up_factor()));
  return activate(dispatch(call.without_activation()), call.activation);
}

Tensor scale_by_numbers(const Tensor& a, const Tensor& b, const at::Scalar& scale_a,
                        const at::Scalar& scale_b, const std::optional<Tensor>& bias,
                        DtypeCode out_dtype, OptionalName kernel) {
  check_dense("scaled_mm", a, "a");
  return dispatch(scaled_call(a, b, a.new_full({}, scale_a, at::kFloat),
                              a.new_full({}, scale_b, at::kFloat), tensor_or_none(bias),
                              keywords_of(out_dtype, {}, kernel)));
}

/// flexible_layout: any strides will do, so Inductor need not copy an operand for us.
void define(torch::Library& library, const std::string& schema) {
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag, at::Tag::flexible_layout});
}

void define_operator(torch::Library& library, const char* start, const char* returns) {
  define(library, c10::str(start, "int? out_dtype=None, str? precision=None, str? kernel=None) -> ",
                           returns));
}

// torch.ops tries a name's overloads in turn on every call, so only scaled_mm has a second.
// The factors default to 1.0 because AOTInductor miscounts an integer argument that is left out.
TORCH_LIBRARY(mygemm, library) {
  define_operator(library, "mm(Tensor a, Tensor b, *, ");
  define_operator(library, "bmm(Tensor a, Tensor b, *, ");
  define_operator(library,
                  "addmm(Tensor c, Tensor a, Tensor b, *, Scalar beta=1.0, Scalar alpha=1.0, ");
  define_operator(library,
                  "baddbmm(Tensor c, Tensor a, Tensor b, *, Scalar beta=1.0, Scalar alpha=1.0, ");
  define_operator(library, "_mm_activation(Tensor a, Tensor b, Tensor? bias, str activation, *, ");
  define_operator(library,
                  "grouped_mm(Tensor a, Tensor b, Tensor? offs=None, *, Tensor? bias=None, ");
  define(library,
         "scaled_mm(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? bias=None, "
         "int? out_dtype=None, *, str? kernel=None) -> Tensor");
  define(library,
         "scaled_mm.Scalar(Tensor a, Tensor b, Scalar scale_a, Scalar scale_b, Tensor? bias=None, "
         "int? out_dtype=None, *, str? kernel=None) -> Tensor");
  library.impl("scaled_mm.Scalar", c10::DispatchKey::CompositeImplicitAutograd,
               TORCH_FN(scale_by_numbers));
  define(library,
         "scaled_grouped_mm(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? offs=None, "
         "*, int? out_dtype=None, str? kernel=None) -> Tensor");
  define(library,
         "symmetric_mm(Tensor a, Tensor b, Tensor? c=None, *, Scalar beta=1.0, Scalar alpha=1.0, "
         "str? precision=None, str? kernel=None) -> Tensor");
  define(library,
         "_gated_mm(Tensor a, Tensor b, Tensor up, str activation, *, str? precision=None, "
         "str? kernel=None) -> Tensor");
}

}  // namespace mygemm::binding
