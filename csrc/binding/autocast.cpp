// Under autocast a product runs in the active 16-bit dtype, as PyTorch's own do.
#include <ATen/autocast_mode.h>

#include "binding/operators.h"

namespace mygemm::binding {
namespace {

template <c10::DeviceType kDevice>
at::Tensor run_with_autocast(c10::DispatchKeySet /*keys*/, const Call& call) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(
      at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
  const auto cast = [](const at::Tensor& tensor) {
    return at::autocast::cached_cast(at::autocast::get_autocast_dtype(kDevice), tensor, kDevice);
  };
  // A caller who asks for an fp32 result would not want an fp32 C rounded on its way there.
  const bool keeps_c = call.keywords.out_dtype == at::kFloat && call.c.defined() &&
                       call.c.scalar_type() == at::kFloat;
  return dispatch({call.op, cast(call.a), cast(call.b), call.keywords,
                   keeps_c ? call.c : cast(call.c), call.beta, call.alpha});
}

}  // namespace

TORCH_LIBRARY_IMPL(mygemm, AutocastCPU, library) {
  implement_operators<run_with_autocast<c10::DeviceType::CPU>>(library);
}

TORCH_LIBRARY_IMPL(mygemm, AutocastCUDA, library) {
  implement_operators<run_with_autocast<c10::DeviceType::CUDA>>(library);
}

}  // namespace mygemm::binding
