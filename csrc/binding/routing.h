// Decides whether a call of one of aten's products is ours, and if so carries it out.
#pragma once

#include <cstdint>
#include <optional>

#include "binding/call.h"

namespace mygemm::binding {

enum class Routing : std::uint8_t {
  off,
  when_faster,
  forced,
};

/// For the whole process. It counts only while aten's kernels are overridden.
void set_routing(Routing routing);

/// Whether the tensor is defined and its dimensions have names, which only aten's kernels carry on.
bool has_names(const at::Tensor& tensor);

/// The tensor that an out or in-place form of a product writes.
struct Destination {
  const at::Tensor& tensor = kNoTensor;
  bool resizable = false;
};

/// The result, or nothing if the call is left to aten. That includes every call that is not valid,
/// so the errors stay aten's. `name` is a string literal, for the report.
std::optional<at::Tensor> route(const char* name, const Call& call, Destination out = {});

}  // namespace mygemm::binding
