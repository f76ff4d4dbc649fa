// Linear layers, over the last dimension of x: activation(x @ weight.T + bias), and the gated
// activation(x @ gate.T) * (x @ up.T).
#pragma once

#include <optional>
#include <string_view>

#include "binding/call.h"

namespace mygemm::binding {

/// With all but its last dimension folded into rows.
at::Tensor as_matrix(const at::Tensor& tensor);

/// A new `matrix`, whose rows are those of as_matrix(x), with the leading dimensions of x.
at::Tensor with_rows_of(const at::Tensor& x, const at::Tensor& matrix);

/// Both go through the dispatcher's every layer, as a user's call would.
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias, std::optional<std::string_view> activation,
                  const Keywords& keywords);
at::Tensor gated_linear(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                        std::string_view activation, OptionalName precision, OptionalName kernel);

}  // namespace mygemm::binding
