#include "binding/routing.h"

#include <ATen/native/Resize.h>

#include <atomic>
#include <type_traits>

#include "binding/backend.h"
#include "binding/checks.h"
#include "binding/describe.h"
#include "binding/gpu.h"
#include "binding/routing_report.h"
#include "binding/settings.h"
#include "planner/routing.h"

namespace mygemm::binding {
namespace {

std::atomic<Routing> current_routing{Routing::off};

/// PyTorch 2.11 has named tensors, and 2.16 does not.
template <class Tensor, class = void>
struct Names {
  static bool any(const Tensor& /*tensor*/) { return false; }
};

template <class Tensor>
struct Names<Tensor, std::void_t<decltype(&Tensor::has_names)>> {
  static bool any(const Tensor& tensor) { return tensor.has_names(); }
};

/// Empty for a call that our own operator would refuse.
std::optional<Factors> factors_if_valid(const Call& call) {
  try {
    check_arguments(call);
    return factors_of(call);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

/// Gives the destination the result's shape if aten would, with aten's warning.
bool make_fit(const Call& call, Destination out) {
  const at::Tensor& tensor = out.tensor;
  if (tensor.device() != call.a.device() || tensor.scalar_type() != call.out_dtype()) return false;
  const c10::SymDimVector sizes = result_sizes(call);
  if (tensor.sym_sizes() == c10::SymIntArrayRef(sizes)) return true;
  // Resizing an input would change the product that has just been checked.
  if (!out.resizable || tensor.is_same(call.a) || tensor.is_same(call.b) ||
      tensor.is_same(call.c)) {
    return false;
  }
  at::native::resize_output_symint(tensor, sizes);
  return true;
}

/// The CPU, which only tests route, counts as a GPU that has not been measured.
Verdict judge([[maybe_unused]] c10::Device device, const Problem& problem, const Options& options,
              bool obliged) {
#ifdef MYGEMM_WITH_CUDA
  if (device.is_cuda()) return judge_on_gpu(device, problem, options, obliged);
#endif
  return {obliged ? nullptr : planner::reason_to_decline(problem, Device{}, options, nullptr),
          std::nullopt};
}

}  // namespace

void set_routing(Routing routing) { current_routing.store(routing, std::memory_order_relaxed); }

bool has_names(const at::Tensor& tensor) {
  return tensor.defined() && Names<at::Tensor>::any(tensor);
}

std::optional<at::Tensor> route(const char* name, const Call& call, Destination out) {
  const Routing routing = current_routing.load(std::memory_order_relaxed);
  if (routing == Routing::off) return std::nullopt;
  for (const at::Tensor* tensor : {&call.a, &call.b, &call.c, &out.tensor}) {
    // The dispatcher fills in a zero tensor for most products, but hands it to dot as it is.
    if (has_names(*tensor) || lacks_memory(*tensor)) return std::nullopt;
  }
  const std::optional<Factors> factors = factors_if_valid(call);
  if (!factors || call.a.dtype() != call.b.dtype()) return std::nullopt;
  if (out.tensor.defined() && !make_fit(call, out)) return std::nullopt;

  const bool copies = out.tensor.defined() && !can_write_directly(call, out.tensor);
  const Problem problem = problem_of(call, *factors, copies ? kNoTensor : out.tensor);
  const Options options = options_of(call);
  const bool obliged = routing == Routing::forced || planner::must_route(problem, options);
  const Verdict verdict = copies && !obliged
                              ? Verdict{"the result would have to be copied to out", std::nullopt}
                              : judge(call.a.device(), problem, options, obliged);
  record_verdict(name, problem, verdict);
  if (verdict.reason != nullptr) return std::nullopt;
  return multiply(call, out.tensor);
}

}  // namespace mygemm::binding
