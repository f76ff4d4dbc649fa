// The schemas of the public operators.
#include "binding/operators.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>

namespace mygemm::binding {
namespace {

using Name = std::optional<std::string_view>;
using Signature = at::Tensor(const at::Tensor&, const at::Tensor&, std::optional<at::ScalarType>,
                             Name, Name);
using SignatureWithC = at::Tensor(const at::Tensor&, const at::Tensor&, const at::Tensor&,
                                  const at::Scalar&, const at::Scalar&,
                                  std::optional<at::ScalarType>, Name, Name);

std::string schema_of(Operator op) {
  return c10::str(name_of(op),
                  takes_c(op) ? "(Tensor c, Tensor a, Tensor b, *, Scalar beta=1, Scalar alpha=1, "
                              : "(Tensor a, Tensor b, *, ",
                  "ScalarType? out_dtype=None, str? precision=None, str? kernel=None) -> Tensor");
}

template <class Function>
c10::TypedOperatorHandle<Function> find_operator(Operator op) {
  const std::string name = c10::str("mygemm::", name_of(op));
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "").typed<Function>();
}

/// Calls `invoke` with the operator's handle and the arguments in the order of its schema.
template <class Invoke>
at::Tensor unfold(const Call& call, const Invoke& invoke) {
  static const auto mm = find_operator<Signature>(Operator::mm);
  static const auto bmm = find_operator<Signature>(Operator::bmm);
  static const auto addmm = find_operator<SignatureWithC>(Operator::addmm);
  static const auto baddbmm = find_operator<SignatureWithC>(Operator::baddbmm);

  const auto& [out_dtype, precision, kernel] = call.keywords;
  if (takes_c(call.op)) {
    return invoke(call.op == Operator::addmm ? addmm : baddbmm, call.c, call.a, call.b, call.beta,
                  call.alpha, out_dtype, precision, kernel);
  }
  return invoke(call.op == Operator::mm ? mm : bmm, call.a, call.b, out_dtype, precision, kernel);
}

}  // namespace

at::Tensor dispatch(const Call& call) {
  return unfold(
      call, [](const auto& handle, const auto&... arguments) { return handle.call(arguments...); });
}

at::Tensor redispatch(c10::DispatchKeySet keys, const Call& call) {
  return unfold(call, [keys](const auto& handle, const auto&... arguments) {
    return handle.redispatch(keys, arguments...);
  });
}

// Each name has one overload. With two, torch.ops would try them in turn on every call.
TORCH_LIBRARY(mygemm, library) {
  for (const Operator op : {Operator::mm, Operator::bmm, Operator::addmm, Operator::baddbmm}) {
    // flexible_layout: any strides will do, so Inductor need not copy an operand for us.
    library.def(schema_of(op).c_str(), {at::Tag::pt2_compliant_tag, at::Tag::flexible_layout});
  }
}

}  // namespace mygemm::binding
