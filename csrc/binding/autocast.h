// Under autocast a product runs in the active 16-bit dtype, as PyTorch's own do.
#pragma once

#include <ATen/autocast_mode.h>

#include "binding/call.h"

namespace mygemm::binding {

/// Casts a product's inputs, and keeps autocast out of whatever is called while it lives.
class Autocast {
 public:
  explicit Autocast(c10::DeviceType device)
      : device_(device), guard_(at::autocast::get_autocast_dispatch_key_from_device_type(device)) {}

  at::Tensor operator()(const at::Tensor& tensor) const {
    return at::autocast::cached_cast(at::autocast::get_autocast_dtype(device_), tensor, device_);
  }

  /// A caller who asks for an fp32 result would not want an fp32 C rounded on its way there.
  at::Tensor addend(const at::Tensor& c, std::optional<at::ScalarType> out_dtype) const {
    return out_dtype == at::kFloat && c.defined() && c.scalar_type() == at::kFloat ? c : (*this)(c);
  }

 private:
  c10::DeviceType device_;
  c10::impl::ExcludeDispatchKeyGuard guard_;
};

}  // namespace mygemm::binding
