#include "binding/routing.h"

#include <ATen/Context.h>
#include <ATen/native/GroupedMMUtils.h>
#include <ATen/native/Resize.h>
#ifdef MYGEMM_WITH_CUDA
#include <ATen/cuda/tunable/Tunable.h>
#endif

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

std::atomic<Routing> the_routing{Routing{}};
static_assert(std::atomic<Routing>::is_always_lock_free);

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
const char* reason_in_speed([[maybe_unused]] c10::Device device, const Problem& problem,
                            const Options& options) {
#ifdef MYGEMM_WITH_CUDA
  if (device.is_cuda()) return reason_to_decline_on_gpu(device, problem, options);
#endif
  return planner::reason_to_decline(problem, Device{}, options);
}

bool is_tunable_op_on() {
#ifdef MYGEMM_WITH_CUDA
  return at::cuda::tunable::getTuningContext()->IsTunableOpEnabled();
#else
  return false;
#endif
}

/// Why a switch of PyTorch's leaves a 16-bit product to aten, to obey or to raise; or null.
const char* reason_in_switches(const Call& call, const Options& options) {
  const at::ScalarType dtype = call.a.scalar_type();
  if (dtype != at::kHalf && dtype != at::kBFloat16) return nullptr;
  const at::Context& context = at::globalContext();
  const bool widens = call.out_dtype() != dtype;
  if (widens && dtype == at::kHalf && context.allowFP16AccumulationCuBLAS()) {
    return "PyTorch refuses a float32 result under allow_fp16_accumulation";
  }
  // Under the other switches aten runs some shapes, and their rows would vary.
  if (options.batch_invariant) return nullptr;
  const at::CuBLASReductionOption reduction =
      dtype == at::kHalf ? context.allowFP16ReductionCuBLAS() : context.allowBF16ReductionCuBLAS();
  if (reduction == at::CuBLASReductionOption::DisallowReducedPrecisionDisallowSplitK) {
    return "PyTorch's allow_splitk is off, and our kernels may split K";
  }
  if (widens && call.op == Operator::addmm && is_tunable_op_on()) {
    return "PyTorch may refuse a float32 result under TunableOp";
  }
  return nullptr;
}

bool meets(Precision given, Precision asked) {
  return given == asked || given == Precision::ieee ||
         (given == Precision::fp32 && asked != Precision::ieee);
}

/// Gives the call the precision that routing asks for. Then says why it is left to aten, or null.
const char* judge(const Routing& routing, Call& call, const Problem& problem, bool copies) {
  const bool asks_precision = routing.precision && has_precision(call);
  if (asks_precision) call.keywords.precision = keyword_for(*routing.precision);
  Options options = options_of(call);
  if (const char* reason = reason_in_switches(call, options)) return reason;
  if (routing.forced || planner::must_route(problem, options) ||
      (asks_precision && !meets(pytorch_precision(), options.precision))) {
    return nullptr;
  }
  if (copies) return "the result would have to be copied to out";
  // The rule for tf32 assumes cuBLAS's tf32. Its float32 is beaten wherever our own beats it.
  if (options.precision == Precision::tf32 && pytorch_precision() != Precision::tf32) {
    options.precision = Precision::fp32;
  }
  return reason_in_speed(call.a.device(), problem, options);
}

}  // namespace

void set_routing(Routing routing) { the_routing.store(routing, std::memory_order_relaxed); }

Routing current_routing() { return the_routing.load(std::memory_order_relaxed); }

bool has_names(const at::Tensor& tensor) {
  return tensor.defined() && Names<at::Tensor>::any(tensor);
}

bool aten_refuses_groups(const Call& call) {
  try {
    at::native::_grouped_mm_validate_inputs(call.a, call.b, optional_of(call.offs), std::nullopt,
                                            call.keywords.out_dtype);
  } catch (const c10::Error&) {
    return true;
  }
  // Its one kernel, for bfloat16, sets the groups up with the threads of one block.
  constexpr std::int64_t kTooManyGroups = 1024;
  const bool has_kernel = call.a.is_cuda() && call.a.scalar_type() == at::kBFloat16;
  return call.out_dtype() != call.a.scalar_type() ||
         (has_kernel && (call.is_grouped() ? call.offs : call.a).size(0) >= kTooManyGroups);
}

const char* reason_to_leave(Call call) {
  if (call.op != Operator::mm && call.op != Operator::bmm && !call.is_grouped()) {
    return "routing does not take this operator from PyTorch";
  }
  Routing routing = current_routing();
  if (!routing.enabled) routing = Routing{/*enabled=*/true, false, false, std::nullopt};
  if (!routing.covers(call.a.device().type())) return "only CUDA tensors are routed";
  if (call.a.dtype() != call.b.dtype()) return "PyTorch refuses operands of two dtypes";
  if (call.is_grouped() && aten_refuses_groups(call)) {
    return "PyTorch refuses these dtypes, strides or so many groups";
  }
  if (call.keywords.precision) routing.precision = parse_precision(*call.keywords.precision);
  return judge(routing, call, problem_of(call, factors_of(call)), /*copies=*/false);
}

bool takes_quantized(const char* name, c10::Device device, const Problem& problem) {
  Options options;
  options.batch_invariant = is_batch_invariant();
  const bool must = current_routing().forced || options.batch_invariant;
  const Verdict verdict{must ? nullptr : reason_in_speed(device, problem, options), device,
                        options};
  record_verdict(name, problem, verdict);
  return verdict.reason == nullptr;
}

std::optional<at::Tensor> route(const char* name, Call call, Destination out) {
  const Routing routing = current_routing();
  if (!call.a.defined() || !routing.covers(call.a.device().type())) return std::nullopt;
  for (const at::Tensor* tensor : {&call.a, &call.b, &call.c, &call.offs, &out.tensor}) {
    // The dispatcher fills in a zero tensor for most products, but hands it to dot as it is.
    if (has_names(*tensor) || lacks_memory(*tensor)) return std::nullopt;
  }
  const std::optional<Factors> factors = factors_if_valid(call);
  if (!factors || call.a.dtype() != call.b.dtype()) return std::nullopt;
  if (out.tensor.defined() && !make_fit(call, out)) return std::nullopt;

  const bool copies = out.tensor.defined() && !can_write_directly(call, out.tensor);
  const Problem problem = problem_of(call, *factors, copies ? kNoTensor : out.tensor);
  const char* reason = judge(routing, call, problem, copies);
  const Verdict verdict{reason, call.a.device(), options_of(call)};
  record_verdict(name, problem, verdict);
  if (verdict.reason != nullptr) return std::nullopt;
  return multiply(call, out.tensor);
}

}  // namespace mygemm::binding
