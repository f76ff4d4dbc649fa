// Decides whether a call of one of aten's products is ours, and if so carries it out.
#pragma once

#include <cstdint>
#include <optional>

#include "binding/call.h"
#include "binding/routing_report.h"
#include "core/options.h"

namespace mygemm::binding {

/// One word, so that a product reads all of it at once.
struct alignas(8) Routing {
  bool enabled = false;
  bool forced = false;
  bool cpu_too = false;  ///< Lets tests without a GPU send CPU products through the same code.
  std::optional<Precision> precision;  ///< Empty to follow PyTorch's TF32 setting.
  bool tuned = false;                  ///< By the file in routing_table.h.
  bool recording = false;  ///< For torch_gemm.tuning, whether or not routing is enabled.

  /// Whether the device's products come to `route`, and whether it may take them.
  bool sees(c10::DeviceType device) const {
    return (enabled || recording) && (device == c10::kCUDA || (cpu_too && device == c10::kCPU));
  }
  bool covers(c10::DeviceType device) const { return enabled && sees(device); }
};

/// For the whole process. It counts only while aten's kernels are overridden.
void set_routing(Routing routing);
Routing current_routing();

/// Whether the tensor is defined and its dimensions have names, which only aten's kernels carry on.
bool has_names(const at::Tensor& tensor);

/// Whether the tensor has names, or lacks its memory. The dispatcher fills in a zero tensor for
/// most products, but hands it to dot as it is.
bool is_left_to_aten(const at::Tensor& tensor);

/// aten's grouped kernels set the groups up with the threads of one block.
inline constexpr std::int64_t kTooManyGroups = 1024;

/// Whether aten's _grouped_mm may raise for a call without a bias, which our operator might take.
bool aten_refuses_groups(const Call& call);

/// What routing would do with PyTorch's form of this valid call. While routing is off, it speaks of
/// a plain enable(). A precision counts as routing's. `conjugated` says that an operand stands for
/// a conjugate view.
Verdict verdict_on(Call call, bool conjugated);

/// Whether routing takes this product of a quantised weight. It is entered in the report.
bool takes_quantized(const char* name, c10::Device device, const Problem& problem);

/// The tensor that an out or in-place form of a product writes.
struct Destination {
  const at::Tensor& tensor = kNoTensor;
  bool resizable = false;
};

/// The result, or nothing if the call is left to aten. That includes every call that is not valid,
/// so the errors stay aten's. `name` is a string literal, for the report.
std::optional<at::Tensor> route(const char* name, Call call, Destination out = {});

}  // namespace mygemm::binding
