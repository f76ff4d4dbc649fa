// Computes a call that has passed the argument check, below the dispatcher.
#pragma once

#include "binding/call.h"

namespace mygemm::binding {

/// Returns a new tensor, or `out` if there is one. That must have the result's shape, dtype and
/// device, but may lie anywhere: where a kernel cannot write it, the result is copied in.
at::Tensor multiply(const Call& call, const at::Tensor& out = kNoTensor);

/// Whether a kernel can write the result straight to `out`: it is no conjugate or negative view,
/// and shares no memory with itself or an input, except by being C.
bool can_write_directly(const Call& call, const at::Tensor& out);

/// The last step of `multiply`, for a call that its device's product takes as it is.
at::Tensor multiply_on_device(const Call& call, const at::Tensor& out);

/// With PyTorch's own product, into a new tensor.
at::Tensor multiply_on_cpu(const Call& call);

}  // namespace mygemm::binding
