#include "binding/autocast.h"

#include "binding/operators.h"

namespace mygemm::binding {
namespace {

template <c10::DeviceType kDevice>
at::Tensor run_with_autocast(c10::DispatchKeySet /*keys*/, const Call& call) {
  const Autocast cast(kDevice);
  return dispatch(
      call.on(cast(call.a), cast(call.b), cast.addend(call.c, call.keywords.out_dtype)));
}

}  // namespace

TORCH_LIBRARY_IMPL(mygemm, AutocastCPU, library) {
  implement_operators<run_with_autocast<c10::DeviceType::CPU>>(library);
}

TORCH_LIBRARY_IMPL(mygemm, AutocastCUDA, library) {
  implement_operators<run_with_autocast<c10::DeviceType::CUDA>>(library);
}

}  // namespace mygemm::binding
