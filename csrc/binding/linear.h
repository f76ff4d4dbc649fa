// A linear layer: activation(x @ weight.T + bias), over the last dimension of x.
#pragma once

#include <optional>
#include <string_view>

#include "binding/call.h"

namespace mygemm::binding {

/// With all but its last dimension folded into rows.
at::Tensor as_matrix(const at::Tensor& tensor);

/// Goes through the dispatcher's every layer, as a user's call would.
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias, std::optional<std::string_view> activation,
                  const Keywords& keywords);

}  // namespace mygemm::binding
