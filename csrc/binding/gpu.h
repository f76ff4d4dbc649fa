// What the rest of the binding needs from the CUDA backend. Defined under MYGEMM_WITH_CUDA only.
#pragma once

#include <c10/core/Device.h>

#include "binding/call.h"
#include "core/device.h"
#include "core/operands.h"
#include "core/options.h"
#include "core/plan.h"

namespace mygemm::binding {

/// The GPU as the planner would see it in a call made now.
Device describe_gpu(c10::Device device);

/// Into a new tensor, or into an `out` that can be written directly.
at::Tensor multiply_on_gpu(const Call& call, const at::Tensor& out);

/// Enqueues a problem that does more than its call, with that call's device and options. Errors
/// name the operator `op`.
void run_on_gpu(const char* op, const Call& call, const Problem& problem, const Operands& operands);

/// Enqueues one of the steps in core/passes.h.
template <class Step>
void run_step_on_gpu(c10::Device device, const Step& step);

/// What does not change about a GPU. One that the library has no code for is all zeros, rather
/// than an error: its products can still be left to PyTorch.
Device known_gpu(c10::Device device);

/// The planner's routing rule, for this GPU.
const char* reason_to_decline_on_gpu(c10::Device device, const Problem& problem,
                                     const Options& options);

/// Whether a call made now has the plan that the options name, and can expect its scratch memory.
/// The planner is asked once, whatever it answers.
bool can_run_on_gpu(c10::Device device, const Problem& problem, const Options& options);

/// The plan that a call made now would run.
Plan plan_on_gpu(c10::Device device, const Problem& problem, const Options& options);

}  // namespace mygemm::binding
