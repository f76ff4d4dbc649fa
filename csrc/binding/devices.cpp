// The operators' last layer: a device's product, or on Meta its shape alone.
#include <ATen/ops/empty.h>

#include "binding/backend.h"
#include "binding/checks.h"
#include "binding/describe.h"
#include "binding/operators.h"

namespace mygemm::binding {
namespace {

at::Tensor run_on_meta(c10::DispatchKeySet /*keys*/, const Call& call) {
  check_arguments(call);
  return at::empty_symint(result_sizes(call), call.a.options().dtype(call.out_dtype()));
}

/// Also gets the backends that we refuse: the dispatcher's own error would not say what is wrong.
at::Tensor run_on_device(c10::DispatchKeySet /*keys*/, const Call& call) {
  check_arguments(call);
  check_memory(call);
  return multiply(call);
}

}  // namespace

// The backend resolves these views itself, once it has seen whether B is a view of A.
TORCH_LIBRARY_IMPL(mygemm, Conjugate, library) {
  for (const char* name : {"mm", "bmm", "addmm", "baddbmm"}) {
    library.impl(name, torch::CppFunction::makeFallthrough());
  }
}

TORCH_LIBRARY_IMPL(mygemm, Meta, library) {
  implement_operators<run_on_meta>(library);
  implement_scaled_operators<run_on_meta>(library);
}

TORCH_LIBRARY_IMPL(mygemm, CompositeExplicitAutograd, library) {
  implement_operators<run_on_device>(library);
  implement_scaled_operators<run_on_device>(library);
}

}  // namespace mygemm::binding
