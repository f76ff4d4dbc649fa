#include "binding/routing.h"

#include <ATen/Context.h>
#include <ATen/native/GroupedMMUtils.h>
#include <ATen/native/Resize.h>
#ifdef MYGEMM_WITH_CUDA
#include <ATen/cuda/tunable/Tunable.h>
#endif

#include <atomic>
#include <string_view>
#include <type_traits>

#include "binding/backend.h"
#include "binding/checks.h"
#include "binding/describe.h"
#include "binding/gpu.h"
#include "binding/routing_recorder.h"
#include "binding/routing_report.h"
#include "binding/routing_table.h"
#include "binding/settings.h"
#include "planner/routing.h"
#include "planner/tuning.h"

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

/// A valid call, with the precision that routing asks for, and all that decides who runs it.
class Offer {
 public:
  Offer(const Routing& routing, const char* name, const Call& call, const at::Tensor& out,
        const Factors& factors)
      : routing_(routing),
        name_(name),
        call_(call),
        out_(out),
        copies_(out.defined() && !can_write_directly(call, out)),
        problem_(problem_of(call, factors, copies_ ? kNoTensor : out)) {
    if (asks_precision()) call_.keywords.precision = keyword_for(*routing.precision);
    options_ = options_of(call_);
    reason_in_switches_ = reason_in_switches(call_, options_);
  }

  void record() const {
    if (!can_be_tuned()) return;
    record_product(call_, {product(), problem_, options_.precision, !must_be_ours(),
                           reason_in_rule() == nullptr});
  }

  Verdict by_rule(Lookup lookup = Lookup::none) const {
    const char* reason = reason_in_switches_;
    if (reason == nullptr && !routing_.forced) reason = reason_in_rule();
    return {reason, call_.a.device(), options_, lookup};
  }

  Verdict by_file_or_rule() const {
    if (!routing_.tuned || !can_be_tuned()) return by_rule();
    const c10::Device device = call_.a.device();
    const std::optional<Tuned> entry = find_tuned(device, product());
    if (!entry || entry->choice.empty()) return by_rule(Lookup::miss);
    if (entry->choice == kChooseByRule) return by_rule(Lookup::hit);
    Verdict verdict{nullptr, device, options_, Lookup::hit, entry->microseconds};
    if (entry->choice == kChoosePyTorch) {
      if (routing_.forced || must_be_ours()) return by_rule(Lookup::miss);
      verdict.reason = "no plan beat PyTorch when it was tuned";
      return verdict;
    }
    // The planner also refuses a plan that is less precise than the call asks.
    verdict.options.kernel = entry->choice;
    return can_run(device, problem_, verdict.options) ? verdict : by_rule(Lookup::miss);
  }

  /// Carries a verdict out, and enters it in the report.
  std::optional<at::Tensor> settle(const Verdict& verdict) const {
    if (verdict.options.kernel.empty()) {
      record_verdict(name_, problem_, verdict);
      return verdict.reason == nullptr ? std::optional(multiply(call_, out_)) : std::nullopt;
    }
    Call tuned = call_;
    tuned.keywords.kernel = verdict.options.kernel;
    // The plan may find no scratch memory, which shows before any launch. The next calls know of
    // the shortage, and do not come here.
    try {
      at::Tensor result = multiply(tuned, out_);
      record_verdict(name_, problem_, verdict);
      return result;
    } catch (const c10::OutOfMemoryError&) {
      if (is_deterministic()) throw;
    } catch (const c10::ValueError&) {
    }
    return settle(by_rule(Lookup::miss));
  }

 private:
  bool asks_precision() const { return routing_.precision && has_precision(call_); }

  bool must_be_ours() const {
    return planner::must_route(problem_, options_) ||
           (asks_precision() && !meets(pytorch_precision(), options_.precision));
  }

  const char* reason_in_rule() const {
    if (must_be_ours()) return nullptr;
    if (copies_) return "the result would have to be copied to out";
    // The rule for tf32 assumes cuBLAS's tf32. Its float32 is beaten wherever our own beats it.
    Options options = options_;
    if (options.precision == Precision::tf32 && pytorch_precision() != Precision::tf32) {
      options.precision = Precision::fp32;
    }
    return reason_in_speed(call_.a.device(), problem_, options);
  }

  /// A trial would not time the copies that we make of a result or of a conjugate view.
  bool can_be_tuned() const {
    return reason_in_switches_ == nullptr && !options_.batch_invariant && !copies_ &&
           !call_.a.is_conj() && !call_.b.is_conj() && planner::is_tunable(problem_);
  }

  planner::Product product() const {
    using Routine = planner::Rival::Routine;
    planner::Rival rival;
    const std::string_view name = name_;
    if (name == "addmv") rival.routine = Routine::mv;
    if (name == "dot" || name == "vdot") rival.routine = Routine::dot;
    rival.in_place =
        problem_.has_c && out_.defined() && call_.c.const_data_ptr() == out_.const_data_ptr();
    rival.uses_tf32 = has_precision(call_) && pytorch_precision() == Precision::tf32;
    return {planner::kind_of(problem_, options_.precision, rival), problem_.batch, problem_.m,
            problem_.n, problem_.k};
  }

  Routing routing_;
  const char* name_;
  Call call_;
  const at::Tensor& out_;
  bool copies_;
  Problem problem_;
  Options options_;
  const char* reason_in_switches_ = nullptr;
};

std::optional<at::Tensor> run_trial(const Trial& trial, Call call, const at::Tensor& out) {
  if (trial.choice == kChoosePyTorch) return std::nullopt;
  call.keywords.kernel = trial.choice;
  call.keywords.precision = trial.precision;
  return multiply(call, out);
}

/// Why PyTorch's form of the call never comes to be judged, or null.
const char* reason_in_form(const Routing& routing, const Call& call) {
  if (call.op != Operator::mm && call.op != Operator::bmm && !call.is_grouped()) {
    return "routing does not take this operator from PyTorch";
  }
  if (!routing.covers(call.a.device().type())) return "only CUDA tensors are routed";
  if (call.a.dtype() != call.b.dtype()) return "PyTorch refuses operands of two dtypes";
  if (call.is_grouped() && aten_refuses_groups(call)) {
    return "PyTorch refuses these dtypes, strides or so many groups";
  }
  return nullptr;
}

}  // namespace

void set_routing(Routing routing) { the_routing.store(routing, std::memory_order_relaxed); }

Routing current_routing() { return the_routing.load(std::memory_order_relaxed); }

bool has_names(const at::Tensor& tensor) {
  return tensor.defined() && Names<at::Tensor>::any(tensor);
}

bool is_left_to_aten(const at::Tensor& tensor) { return has_names(tensor) || lacks_memory(tensor); }

bool aten_refuses_groups(const Call& call) {
  try {
    at::native::_grouped_mm_validate_inputs(call.a, call.b, optional_of(call.offs), std::nullopt,
                                            call.keywords.out_dtype);
  } catch (const c10::Error&) {
    return true;
  }
  const bool has_kernel = call.a.is_cuda() && call.a.scalar_type() == at::kBFloat16;
  return call.out_dtype() != call.a.scalar_type() ||
         (has_kernel && (call.is_grouped() ? call.offs : call.a).size(0) >= kTooManyGroups);
}

Verdict verdict_on(Call call, bool conjugated) {
  Routing routing = current_routing();
  if (!routing.enabled) routing = Routing{/*enabled=*/true, false, false, std::nullopt};
  if (const char* reason = reason_in_form(routing, call)) return {reason, call.a.device(), {}};
  if (call.keywords.precision) routing.precision = parse_precision(*call.keywords.precision);
  call.keywords.kernel.reset();
  const Offer offer(routing, name_of(call.op), call, kNoTensor, factors_of(call));
  return conjugated ? offer.by_rule() : offer.by_file_or_rule();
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
  if (!call.a.defined() || !routing.sees(call.a.device().type())) return std::nullopt;
  for (const at::Tensor* tensor : {&call.a, &call.b, &call.c, &call.offs, &out.tensor}) {
    if (is_left_to_aten(*tensor)) return std::nullopt;
  }
  const std::optional<Factors> factors = factors_if_valid(call);
  if (!factors || call.a.dtype() != call.b.dtype()) return std::nullopt;
  if (out.tensor.defined() && !make_fit(call, out)) return std::nullopt;

  if (const std::optional<Trial>& trial = current_trial()) {
    return run_trial(*trial, call, out.tensor);
  }
  const Offer offer(routing, name, call, out.tensor, *factors);
  if (routing.recording) offer.record();
  return routing.enabled ? offer.settle(offer.by_file_or_rule()) : std::nullopt;
}

}  // namespace mygemm::binding
