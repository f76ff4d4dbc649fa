#include "binding/matmul.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>

#include "binding/autocast.h"
#include "binding/backend.h"
#include "binding/checks.h"
#include "binding/derivatives.h"
#include "binding/folding.h"
#include "binding/operators.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

Tensor decompose_matmul(const Tensor& a, const Tensor& b, DtypeCode out_dtype,
                        OptionalName precision, OptionalName kernel) {
  const Keywords keywords = keywords_of(out_dtype, precision, kernel);
  if (a.dim() == 2 && b.dim() == 2) return dispatch({Operator::mm, a, b, keywords});
  const Folding folding(a, b);
  return folding.unfold(dispatch(folding.call(keywords))).contiguous();
}

/// mm would cast too, but only after an operand has been expanded.
template <c10::DeviceType kDevice>
Tensor decompose_matmul_with_autocast(const Tensor& a, const Tensor& b, DtypeCode out_dtype,
                                      OptionalName precision, OptionalName kernel) {
  const Autocast cast(kDevice);
  return matmul(cast(a), cast(b), keywords_of(out_dtype, precision, kernel));
}

// The out= form is an operator of its own that returns nothing, the only kind of mutation that
// torch.compile takes from an extension. Like aten's out= forms, it is not autocast.

bool overlaps(const Tensor& input, const Tensor& out) {
  const at::MemOverlapStatus status = at::get_overlap_status(input, out);
  return status == at::MemOverlapStatus::Full || status == at::MemOverlapStatus::Partial;
}

void write_result(const Tensor& a, const Tensor& b, const Tensor& out, DtypeCode out_dtype,
                  OptionalName precision, OptionalName kernel) {
  const Folding folding(a, b);
  const Call call = folding.call(keywords_of(out_dtype, precision, kernel));
  check_arguments(call);
  check_dense("matmul", out, "out");
  TORCH_CHECK(out.device() == a.device() && out.scalar_type() == call.out_dtype(),
              "mygemm::matmul: out must be ", spelled(call.out_dtype()), " on ", a.device(),
              ", not ", spelled(out.scalar_type()), " on ", out.device());
  TORCH_CHECK(out.is_meta() || (!overlaps(a, out) && !overlaps(b, out)),
              "mygemm::matmul: out must not share memory with a or b");
  const bool is_traced = out.is_meta() && out.key_set().has(c10::DispatchKey::Python);
  TORCH_CHECK(!is_traced || out.sym_sizes() == folding.result_sizes(),
              "mygemm::matmul: compiled code cannot resize out from ", out.sym_sizes(), " to ",
              folding.result_sizes());
  at::native::resize_output_symint(out, folding.result_sizes());
  if (out.is_meta()) return;
  check_memory(call);
  check_memory("matmul", out, "out");

  if (const std::optional<Tensor> folded = folding.fold_result(out)) {
    multiply(call, *folded);
  } else {
    out.copy_(folding.unfold(multiply(call)));
  }
}

void write_below(c10::DispatchKeySet keys, const Tensor& a, const Tensor& b, const Tensor& out,
                 DtypeCode out_dtype, OptionalName precision, OptionalName kernel) {
  static const auto handle = find_operator<decltype(write_result)>("_matmul_into");
  handle.redispatch(keys, a, b, out, out_dtype, precision, kernel);
}

void write_refusing_derivatives(c10::DispatchKeySet keys, const Tensor& a, const Tensor& b,
                                const Tensor& out, DtypeCode out_dtype, OptionalName precision,
                                OptionalName kernel) {
  TORCH_CHECK(!is_differentiated(a) && !is_differentiated(b) && !is_differentiated(out),
              "mygemm::matmul: out= cannot be differentiated, but an argument requires grad or has "
              "a tangent; leave out= away, or use torch.no_grad()");
  const at::AutoDispatchBelowAutograd guard;
  write_below(keys & c10::after_autograd_keyset, a, b, out, out_dtype, precision, kernel);
}

void write_and_bump_version(c10::DispatchKeySet keys, const Tensor& a, const Tensor& b,
                            const Tensor& out, DtypeCode out_dtype, OptionalName precision,
                            OptionalName kernel) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  write_below(keys & c10::after_ADInplaceOrView_keyset, a, b, out, out_dtype, precision, kernel);
  out.unsafeGetTensorImpl()->bump_version();
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, const Keywords& keywords) {
  static const auto handle = find_operator<decltype(decompose_matmul)>("matmul");
  return handle.call(a, b, code_of(keywords.out_dtype), keywords.precision, keywords.kernel);
}

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  using Key = c10::DispatchKey;
  define_operator(library, "matmul(Tensor a, Tensor b, *, ");
  library.impl("matmul", Key::CompositeImplicitAutograd, TORCH_FN(decompose_matmul));
  library.impl("matmul", Key::FuncTorchBatched, TORCH_FN(decompose_matmul));
  library.impl("matmul", Key::AutocastCPU, TORCH_FN(decompose_matmul_with_autocast<at::kCPU>));
  library.impl("matmul", Key::AutocastCUDA, TORCH_FN(decompose_matmul_with_autocast<at::kCUDA>));

  define_operator(library, "_matmul_into(Tensor a, Tensor b, Tensor(a!) out, *, ", "()");
  library.impl("_matmul_into", Key::Autograd, TORCH_FN(write_refusing_derivatives));
  library.impl("_matmul_into", Key::ADInplaceOrView, TORCH_FN(write_and_bump_version));
  library.impl("_matmul_into", Key::CompositeExplicitAutograd, TORCH_FN(write_result));
  library.impl("_matmul_into", Key::Meta, TORCH_FN(write_result));
  for (const Key view : {Key::Conjugate, Key::Negative}) {
    library.impl("_matmul_into", view, torch::CppFunction::makeFallthrough());
  }
}

}  // namespace mygemm::binding
