// The backends that compute nothing: Meta, which gives shapes, and all those that we refuse.
#include <ATen/ops/empty.h>

#include "binding/checks.h"
#include "binding/describe.h"
#include "binding/operators.h"

namespace mygemm::binding {
namespace {

at::Tensor run_on_meta(c10::DispatchKeySet /*keys*/, const Call& call) {
  check_arguments(call);
  return at::empty_symint(result_sizes(call), call.a.options().dtype(call.out_dtype()));
}

/// Stands in for the dispatcher's own error, which lists every backend but not what is wrong.
at::Tensor refuse_backend(c10::DispatchKeySet /*keys*/, const Call& call) {
  check_arguments(call);
  refuse_device(call);
}

}  // namespace

TORCH_LIBRARY_IMPL(mygemm, Meta, library) { implement_operators<run_on_meta>(library); }

TORCH_LIBRARY_IMPL(mygemm, CompositeExplicitAutograd, library) {
  implement_operators<refuse_backend>(library);
}

}  // namespace mygemm::binding
