// torch.matmul's ranks and broadcasting, as one mm or bmm.
#pragma once

#include "binding/call.h"

namespace mygemm::binding {

/// Goes through the dispatcher's every layer, as a user's call would.
at::Tensor matmul(const at::Tensor& a, const at::Tensor& b, const Keywords& keywords);

}  // namespace mygemm::binding
