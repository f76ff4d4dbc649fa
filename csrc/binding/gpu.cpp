// CUDA tensors go to our own kernels. The common case is one allocation and one launch.
#ifdef MYGEMM_WITH_CUDA

#include "binding/gpu.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <map>
#include <optional>
#include <stdexcept>

#include "binding/checks.h"
#include "binding/describe.h"
#include "binding/scratch.h"
#include "binding/settings.h"
#include "planner/planner.h"
#include "planner/routing.h"
#include "runtime/gemm.h"
#include "runtime/passes.h"
#include "runtime/plan_cache.h"
#include "runtime/plan_key.h"
#include "runtime/shared_cache.h"

namespace mygemm::binding {
namespace {

/// Makes a GPU the current one for as long as it lives.
class CurrentGpu {
 public:
  explicit CurrentGpu(c10::Device device) : guard_(device) {
    runtime::ensure_context(device.index());  // On a new thread the guard may have done nothing.
  }

 private:
  c10::cuda::CUDAGuard guard_;
};

int reserved_sms() {
  return std::max(at::globalContext()._SMCarveout_EXPERIMENTAL().value_or(0), 0);
}

/// What at::empty comes to on the current device, less two dispatches and a second device guard.
at::Tensor allocate_result(const Call& call, const Problem& problem) {
  const std::int64_t sizes[] = {problem.batch, problem.m, problem.n};
  const bool is_batch = problem.grouped() ? problem.cut == Cut::k : call.a.dim() == 3;
  return at::detail::empty_generic(c10::IntArrayRef(sizes).slice(is_batch ? 0 : 1),
                                   c10::cuda::CUDACachingAllocator::get(),
                                   c10::DispatchKeySet(c10::DispatchKey::CUDA), call.out_dtype(),
                                   /*memory_format_opt=*/std::nullopt);
}

void run_on_current_gpu(const char* op, const Call& call, const Problem& problem,
                        const Operands& operands) {
  const c10::Device device = call.a.device();
  const cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device.index());
  CachedScratch scratch(device.index(), stream);
  const runtime::Context context{device.index(), stream, reserved_sms(), &scratch,
                                 is_deterministic()};
  try {
    reporting_refusals(op, [&] { runtime::gemm(problem, operands, options_of(call), context); });
  } catch (const runtime::NoScratch& error) {
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("mygemm::", op, ": CUDA out of memory: ", error.what()));
  }
}

}  // namespace

at::Tensor multiply_on_gpu(const Call& call, const at::Tensor& out) {
  const Factors factors = factors_of(call);
  Problem problem = problem_of(call, factors, out);

  const CurrentGpu current(call.a.device());
  at::Tensor result = out.defined() ? out : allocate_result(call, problem);
  Operands operands = operands_of(call, factors);
  operands.d = result.mutable_data_ptr();
  problem.d.aligned = is_aligned(operands.d);  // A user can plug in any allocator.
  run_on_current_gpu(name_of(call.op), call, problem, operands);
  return result;
}

void run_on_gpu(const char* op, const Call& call, const Problem& problem,
                const Operands& operands) {
  const CurrentGpu current(call.a.device());
  run_on_current_gpu(op, call, problem, operands);
}

template <class Step>
void run_step_on_gpu(c10::Device device, const Step& step) {
  const CurrentGpu current(device);
  runtime::run_step(step, known_gpu(device), c10::cuda::getCurrentCUDAStream(device.index()));
}

template void run_step_on_gpu(c10::Device, const SortStep&);
template void run_step_on_gpu(c10::Device, const GateStep&);
template void run_step_on_gpu(c10::Device, const GateBackwardStep&);
template void run_step_on_gpu(c10::Device, const CombineStep&);
template void run_step_on_gpu(c10::Device, const SoftmaxStep&);
template void run_step_on_gpu(c10::Device, const ScaleStep&);
template void run_step_on_gpu(c10::Device, const DecodeStep&);
template void run_step_on_gpu(c10::Device, const QuantizeStep&);
template void run_step_on_gpu(c10::Device, const QuantizeGateStep&);

Device known_gpu(c10::Device device) {
  thread_local std::map<c10::DeviceIndex, Device> known;
  if (const auto found = known.find(device.index()); found != known.end()) return found->second;
  try {
    return known.emplace(device.index(), describe_gpu(device)).first->second;
  } catch (const runtime::NoCodeForDevice&) {
    return known.emplace(device.index(), Device{}).first->second;
  } catch (const std::runtime_error&) {
    return {};  // The kernels may not have fitted in memory, so the next call asks again.
  }
}

const char* reason_to_decline_on_gpu(c10::Device device, const Problem& problem,
                                     const Options& options) {
  return planner::reason_to_decline(problem, known_gpu(device), options);
}

bool can_run_on_gpu(c10::Device device, const Problem& problem, const Options& options) {
  constexpr std::size_t kRemembered = 16384;
  constexpr std::int64_t kRefused = -1;
  // Never destroyed, since a thread may still multiply while the process exits.
  static auto* const scratch_bytes =
      new runtime::SharedCache<runtime::PlanKey, std::int64_t, runtime::PlanKey::Hash>(kRemembered);
  const CurrentGpu current(device);
  const runtime::PlanKey key(problem, options, runtime::current_context_id(), reserved_sms());
  std::optional<std::int64_t> bytes = scratch_bytes->find(key);
  if (!bytes) {
    if (known_gpu(device).capability == 0) return false;
    const std::optional<Plan> plan = planner::try_choose(problem, describe_gpu(device), options);
    bytes = plan ? plan->scratch_bytes : kRefused;
    scratch_bytes->insert(key, *bytes);
  }
  // In deterministic mode a shortage may not change the plan, and with it the bits.
  return *bytes != kRefused &&
         (is_deterministic() || *bytes <= CachedScratch(device.index(), nullptr).at_hand());
}

Plan plan_on_gpu(c10::Device device, const Problem& problem, const Options& options) {
  const CurrentGpu current(device);
  return runtime::decide(problem, options, {device.index(), {}, reserved_sms()}).plan;
}

Device describe_gpu(c10::Device device) {
  const CurrentGpu current(device);
  return runtime::describe_device(device.index(), reserved_sms());
}

}  // namespace mygemm::binding

#endif  // MYGEMM_WITH_CUDA
