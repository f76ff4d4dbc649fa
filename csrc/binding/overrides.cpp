// Replaces aten's kernels for its products while routing is on. Each form is restated as a Call and
// offered to `route`, and aten's own kernel gets what that leaves. mv, addbmm, matmul and the rest
// are built from these forms, and batch-invariant mode steers some of them (composites.h).
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_addmm_activation_cpu_dispatch.h>
#include <ATen/ops/_grouped_mm_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/_int_mm_cpu_dispatch.h>
#include <ATen/ops/_scaled_mm_cpu_dispatch.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/addmv_cpu_dispatch.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/dot_cpu_dispatch.h>
#include <ATen/ops/einsum_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/linear_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/linear_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/matmul_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <ATen/ops/tensordot_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/vdot_cpu_dispatch.h>
#if __has_include(<ATen/ops/_scaled_mm_v2_cpu_dispatch.h>)
#include <ATen/ops/_scaled_mm_v2_cpu_dispatch.h>
#endif
#ifdef MYGEMM_WITH_CUDA
#include <ATen/ops/_addmm_activation_cuda_dispatch.h>
#include <ATen/ops/_grouped_mm_cuda_dispatch.h>
#include <ATen/ops/_int_mm_cuda_dispatch.h>
#include <ATen/ops/_scaled_grouped_mm_cuda_dispatch.h>
#include <ATen/ops/_scaled_grouped_mm_v2_cuda_dispatch.h>
#include <ATen/ops/_scaled_mm_cuda_dispatch.h>
#include <ATen/ops/_scaled_mm_v2_cuda_dispatch.h>
#include <ATen/ops/_weight_int4pack_mm_cuda_dispatch.h>
#include <ATen/ops/_weight_int8pack_mm_cuda_dispatch.h>
#include <ATen/ops/addmm_cuda_dispatch.h>
#include <ATen/ops/addmv_cuda_dispatch.h>
#include <ATen/ops/baddbmm_cuda_dispatch.h>
#include <ATen/ops/bmm_cuda_dispatch.h>
#include <ATen/ops/dot_cuda_dispatch.h>
#include <ATen/ops/mm_cuda_dispatch.h>
#include <ATen/ops/vdot_cuda_dispatch.h>
#endif
#include <torch/library.h>

#include <mutex>
#include <string>
#include <vector>

#include "binding/aten_forms.h"
#include "binding/composites.h"
#include "binding/quantized_routing.h"
#include "binding/routing.h"
#include "binding/scaled_routing.h"
#include "binding/settings.h"

namespace mygemm::binding {
namespace {

using c10::DispatchKey;

/// A form answers with an optional or a pointer; aten's kernel, with what is in it.
template <class Form>
struct Adapter;

template <class Answer, class... Arguments>
struct Adapter<Answer (*)(Arguments...)> {
  using Result = std::conditional_t<std::is_pointer_v<Answer>, at::Tensor&, at::Tensor>;
  using AtenKernel = Result(Arguments...);

  template <auto kForm, AtenKernel* kAten>
  static Result run(Arguments... arguments) {
    if (Answer answer = kForm(arguments...)) return static_cast<Result&&>(*answer);
    return kAten(arguments...);
  }

  /// Stands for a CPU kernel that aten lacks.
  static Result missing(Arguments... /*arguments*/) {
    C10_THROW_ERROR(NotImplementedError, "the call was left to PyTorch, which has no CPU kernel");
  }
};

/// Our kernel for one operator under one dispatch key.
struct Override {
  c10::OperatorHandle op;
  DispatchKey key;
  c10::KernelFunction kernel;
  c10::impl::CppSignature signature;
  std::optional<c10::RegistrationHandleRAII> in_place;  ///< Under `key`, over aten's kernel.
  std::optional<c10::RegistrationHandleRAII> in_front;  ///< Of `run_in_front`. Never undone.
};

struct Listing {
  std::vector<Override>& overrides;
  DispatchKey key;
};

template <auto kForm,
          typename Adapter<decltype(kForm)>::AtenKernel* kAten = Adapter<decltype(kForm)>::missing>
void replace(Listing list, const char* name, const char* overload = "") {
  using Adapted = Adapter<decltype(kForm)>;
  list.overrides.push_back(
      {c10::Dispatcher::singleton().findSchemaOrThrow(c10::str("aten::", name).c_str(), overload),
       list.key,
       c10::KernelFunction::makeFromUnboxedFunction(
           TORCH_FN((Adapted::template run<kForm, kAten>))),
       c10::impl::CppSignature::make<typename Adapted::AtenKernel>(), std::nullopt, std::nullopt});
}

// A macro, because a namespace cannot be a template argument.
#define MYGEMM_REPLACE_PRODUCTS(list, aten)                                                      \
  replace<forms::product<Operator::mm>, aten::mm>(list, "mm");                                   \
  replace<forms::product_out<Operator::mm>, aten::mm_outf>(list, "mm", "out");                   \
  replace<forms::product<Operator::bmm>, aten::bmm>(list, "bmm");                                \
  replace<forms::product_out<Operator::bmm>, aten::bmm_outf>(list, "bmm", "out");                \
  replace<forms::sum<Operator::addmm>, aten::addmm>(list, "addmm");                              \
  replace<forms::sum_out<Operator::addmm>, aten::addmm_outf>(list, "addmm", "out");              \
  replace<forms::sum_in_place<Operator::addmm>, aten::addmm_>(list, "addmm_");                   \
  replace<forms::sum<Operator::baddbmm>, aten::baddbmm>(list, "baddbmm");                        \
  replace<forms::sum_out<Operator::baddbmm>, aten::baddbmm_outf>(list, "baddbmm", "out");        \
  replace<forms::sum_in_place<Operator::baddbmm>, aten::baddbmm_>(list, "baddbmm_");             \
  replace<forms::addmv, aten::addmv>(list, "addmv");                                             \
  replace<forms::addmv_out, aten::addmv_outf>(list, "addmv", "out");                             \
  replace<forms::addmv_in_place, aten::addmv_>(list, "addmv_");                                  \
  replace<forms::dot, aten::dot>(list, "dot");                                                   \
  replace<forms::vdot, aten::vdot>(list, "vdot");                                                \
  replace<forms::activated, aten::_addmm_activation>(list, "_addmm_activation");                 \
  replace<forms::activated_out, aten::_addmm_activation_outf>(list, "_addmm_activation", "out"); \
  replace<forms::scaled_mm, aten::_scaled_mm>(list, "_scaled_mm");                               \
  replace<forms::scaled_mm_out, aten::_scaled_mm_outf>(list, "_scaled_mm", "out");               \
  replace<forms::int_mm, aten::_int_mm>(list, "_int_mm");                                        \
  replace<forms::int_mm_out, aten::_int_mm_outf>(list, "_int_mm", "out")

void replace_cpu_kernels(Listing list) {
  MYGEMM_REPLACE_PRODUCTS(list, at::cpu);
  replace<forms::grouped_mm, at::compositeexplicitautograd::_grouped_mm>(list, "_grouped_mm");
#if __has_include(<ATen/ops/_scaled_mm_v2_cpu_dispatch.h>)
  replace<forms::scaled_mm_v2, at::cpu::_scaled_mm_v2>(list, "_scaled_mm_v2");
  replace<forms::scaled_mm_v2_out, at::cpu::_scaled_mm_v2_outf>(list, "_scaled_mm_v2", "out");
#else
  replace<forms::scaled_mm_v2>(list, "_scaled_mm_v2");
  replace<forms::scaled_mm_v2_out>(list, "_scaled_mm_v2", "out");
#endif
  replace<forms::scaled_grouped_mm>(list, "_scaled_grouped_mm");
  replace<forms::scaled_grouped_mm_v2>(list, "_scaled_grouped_mm_v2");
}

void replace_cuda_kernels([[maybe_unused]] Listing list) {
#ifdef MYGEMM_WITH_CUDA
  namespace aten = at::cuda;
  MYGEMM_REPLACE_PRODUCTS(list, aten);
  replace<forms::product_as<Operator::mm>, aten::mm>(list, "mm", "dtype");
  replace<forms::product_as_out<Operator::mm>, aten::mm_outf>(list, "mm", "dtype_out");
  replace<forms::product_as<Operator::bmm>, aten::bmm>(list, "bmm", "dtype");
  replace<forms::product_as_out<Operator::bmm>, aten::bmm_outf>(list, "bmm", "dtype_out");
  replace<forms::sum_as<Operator::addmm>, aten::addmm>(list, "addmm", "dtype");
  replace<forms::sum_as_out<Operator::addmm>, aten::addmm_outf>(list, "addmm", "dtype_out");
  replace<forms::sum_as<Operator::baddbmm>, aten::baddbmm>(list, "baddbmm", "dtype");
  replace<forms::sum_as_out<Operator::baddbmm>, aten::baddbmm_outf>(list, "baddbmm", "dtype_out");
  replace<forms::grouped_mm, aten::_grouped_mm>(list, "_grouped_mm");
  replace<forms::scaled_mm_v2, aten::_scaled_mm_v2>(list, "_scaled_mm_v2");
  replace<forms::scaled_mm_v2_out, aten::_scaled_mm_v2_outf>(list, "_scaled_mm_v2", "out");
  replace<forms::scaled_grouped_mm, aten::_scaled_grouped_mm>(list, "_scaled_grouped_mm");
  replace<forms::scaled_grouped_mm_v2, aten::_scaled_grouped_mm_v2>(list, "_scaled_grouped_mm_v2");
  replace<forms::weight_int4pack_mm, aten::_weight_int4pack_mm>(list, "_weight_int4pack_mm");
  replace<forms::weight_int8pack_mm, aten::_weight_int8pack_mm>(list, "_weight_int8pack_mm");
#endif
}

void replace_composites(std::vector<Override>& overrides) {
  namespace aten = at::compositeimplicitautograd;
  const Listing list{overrides, DispatchKey::CompositeImplicitAutograd};
  replace<composites::linear, aten::linear>(list, "linear");
  replace<composites::matmul, aten::matmul>(list, "matmul");
  replace<composites::matmul_out, aten::matmul_outf>(list, "matmul", "out");
  replace<composites::tensordot, aten::tensordot>(list, "tensordot");
  replace<composites::tensordot_out, aten::tensordot_outf>(list, "tensordot", "out");
  replace<composites::einsum, aten::einsum>(list, "einsum");
  replace<composites::linear_out, at::compositeexplicitautograd::linear_outf>(
      {overrides, DispatchKey::CompositeExplicitAutograd}, "linear", "out");
}

/// Never destroyed, since at exit the dispatcher may have gone first.
std::vector<Override>& the_overrides() {
  static auto* const overrides = [] {
    auto* const all = new std::vector<Override>;
    replace_cuda_kernels({*all, DispatchKey::CUDA});
    replace_cpu_kernels({*all, DispatchKey::CPU});
    replace_composites(*all);
    return all;
  }();
  return *overrides;
}

bool is_wanted(DispatchKey key, const Routing& routing) {
  if (c10::isAliasDispatchKey(key)) return routing.enabled;
  return routing.sees(key == DispatchKey::CPU ? c10::kCPU : c10::kCUDA);
}

/// BackendSelect is the last stop before a device's kernel, and no product has a use for it.
void run_in_front(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
  const DispatchKey key = keys.highestPriorityTypeId();
  if (is_wanted(key, current_routing())) {
    for (const Override& ours : the_overrides()) {
      if (ours.op == op && ours.key == key) return ours.kernel.callBoxed(op, keys, stack);
    }
  }
  op.redispatchBoxed(keys, stack);
}

constexpr const char* kSignedByUs = "registered by torch_gemm.enable()";

c10::RegistrationHandleRAII register_kernel(const Override& ours, DispatchKey key,
                                            const c10::KernelFunction& kernel) {
  return c10::Dispatcher::singleton().registerImpl(ours.op.operator_name(), key, kernel,
                                                   ours.signature, nullptr, kSignedByUs);
}

/// The dump is slow, but asking for the kernel itself would leave a token on aten's each time.
bool is_atens_on_top(const Override& ours) {
  const char* alias = c10::isAliasDispatchKey(ours.key) ? "[alias]" : "";
  return ours.op.dumpState().find(c10::str("\n", ours.key, alias, " (inactive)")) ==
         std::string::npos;
}

bool is_ours_on_top(const Override& ours) {
  return ours.op.getComputedKernelForDispatchKey(ours.key).debug() == kSignedByUs;
}

/// The dispatcher swaps kernels without stopping the threads that are calling them. Between aten's
/// and ours that is safe, since both are plain functions with no state. Another library's may have
/// state, and may hold on to the kernel that it found. So beside one nothing is swapped: we step in
/// front of it for good, and whatever we have registered passes calls on while routing is off.
void update_product(Override& ours, bool wanted) {
  if (ours.in_front || wanted == ours.in_place.has_value()) return;
  if (wanted && is_atens_on_top(ours)) {
    ours.in_place = register_kernel(ours, ours.key, ours.kernel);
  } else if (!wanted && is_ours_on_top(ours)) {
    ours.in_place.reset();
  } else {
    ours.in_front = register_kernel(ours, DispatchKey::BackendSelect,
                                    c10::KernelFunction::makeFromBoxedFunction<&run_in_front>());
  }
}

/// A composite's kernel serves every key, under any of which another library may come to hold it.
/// So it is never taken back.
void update_composite(Override& ours, bool wanted) {
  if (wanted && !ours.in_place && is_atens_on_top(ours)) {
    ours.in_place = register_kernel(ours, ours.key, ours.kernel);
  }
}

/// The dispatcher warns of each kernel that is replaced, which here is the very purpose.
class IgnoreWarnings final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

void switch_routing(bool enabled, bool forced, bool cpu_too, OptionalName precision, bool tuned,
                    bool recording) {
  Routing routing{enabled, forced, cpu_too, std::nullopt, tuned, recording};
  try {
    if (precision) routing.precision = parse_precision(*precision);
  } catch (const std::invalid_argument& refusal) {
    C10_THROW_ERROR(ValueError, refusal.what());
  }
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard guard(&ignore);
  set_routing(routing);
  for (Override& ours : the_overrides()) {
    const auto update = c10::isAliasDispatchKey(ours.key) ? update_composite : update_product;
    update(ours, is_wanted(ours.key, routing));
  }
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  library.def(
      "_set_routing(bool enabled, bool forced, bool cpu_too, str? precision=None, "
      "bool tuned=False, bool recording=False) -> ()",
      &switch_routing);
}

}  // namespace mygemm::binding
