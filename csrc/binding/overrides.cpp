// Replaces aten's kernels for its products while routing is on. Each form is restated as a Call and
// offered to `route`, and aten's own kernel gets what that leaves. mv and the rest of matmul and
// linear are built from these forms.
#include <ATen/ops/_addmm_activation_cpu_dispatch.h>
#include <ATen/ops/_int_mm_cpu_dispatch.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/addmv_cpu_dispatch.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/dot_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#ifdef MYGEMM_WITH_CUDA
#include <ATen/ops/_addmm_activation_cuda_dispatch.h>
#include <ATen/ops/_int_mm_cuda_dispatch.h>
#include <ATen/ops/addmm_cuda_dispatch.h>
#include <ATen/ops/addmv_cuda_dispatch.h>
#include <ATen/ops/baddbmm_cuda_dispatch.h>
#include <ATen/ops/bmm_cuda_dispatch.h>
#include <ATen/ops/dot_cuda_dispatch.h>
#include <ATen/ops/mm_cuda_dispatch.h>
#endif
#include <torch/library.h>

#include <mutex>

#include "binding/aten_forms.h"
#include "binding/routing.h"

namespace mygemm::binding {
namespace {

/// A form of aten_forms.h answers with an optional or a pointer; aten's kernel, with what is in it.
template <class Form>
struct Override;

template <class Answer, class... Arguments>
struct Override<Answer (*)(Arguments...)> {
  using Result = std::conditional_t<std::is_pointer_v<Answer>, at::Tensor&, at::Tensor>;
  using AtenKernel = Result(Arguments...);

  template <auto kForm, AtenKernel* kAten>
  static Result run(Arguments... arguments) {
    if (Answer answer = kForm(arguments...)) return static_cast<Result&&>(*answer);
    return kAten(arguments...);
  }
};

/// The dispatcher swaps kernels without stopping the threads that are calling them. That is safe
/// because these, like aten's, are plain functions with no state to free.
template <auto kForm, typename Override<decltype(kForm)>::AtenKernel* kAten>
void replace(torch::Library& library, const char* name) {
  library.impl(name, TORCH_FN((Override<decltype(kForm)>::template run<kForm, kAten>)));
}

// A macro, because a namespace cannot be a template argument.
#define MYGEMM_REPLACE_PRODUCTS(library, aten)                                                   \
  replace<forms::product<Operator::mm>, aten::mm>(library, "mm");                                \
  replace<forms::product_out<Operator::mm>, aten::mm_outf>(library, "mm.out");                   \
  replace<forms::product<Operator::bmm>, aten::bmm>(library, "bmm");                             \
  replace<forms::product_out<Operator::bmm>, aten::bmm_outf>(library, "bmm.out");                \
  replace<forms::sum<Operator::addmm>, aten::addmm>(library, "addmm");                           \
  replace<forms::sum_out<Operator::addmm>, aten::addmm_outf>(library, "addmm.out");              \
  replace<forms::sum_in_place<Operator::addmm>, aten::addmm_>(library, "addmm_");                \
  replace<forms::sum<Operator::baddbmm>, aten::baddbmm>(library, "baddbmm");                     \
  replace<forms::sum_out<Operator::baddbmm>, aten::baddbmm_outf>(library, "baddbmm.out");        \
  replace<forms::sum_in_place<Operator::baddbmm>, aten::baddbmm_>(library, "baddbmm_");          \
  replace<forms::addmv, aten::addmv>(library, "addmv");                                          \
  replace<forms::addmv_out, aten::addmv_outf>(library, "addmv.out");                             \
  replace<forms::addmv_in_place, aten::addmv_>(library, "addmv_");                               \
  replace<forms::dot, aten::dot>(library, "dot");                                                \
  replace<forms::activated, aten::_addmm_activation>(library, "_addmm_activation");              \
  replace<forms::activated_out, aten::_addmm_activation_outf>(library, "_addmm_activation.out"); \
  replace<forms::int_mm, aten::_int_mm>(library, "_int_mm");                                     \
  replace<forms::int_mm_out, aten::_int_mm_outf>(library, "_int_mm.out")

void replace_cpu_kernels(torch::Library& library) { MYGEMM_REPLACE_PRODUCTS(library, at::cpu); }

void replace_cuda_kernels([[maybe_unused]] torch::Library& library) {
#ifdef MYGEMM_WITH_CUDA
  namespace aten = at::cuda;
  MYGEMM_REPLACE_PRODUCTS(library, aten);
  replace<forms::product_as<Operator::mm>, aten::mm>(library, "mm.dtype");
  replace<forms::product_as_out<Operator::mm>, aten::mm_outf>(library, "mm.dtype_out");
  replace<forms::product_as<Operator::bmm>, aten::bmm>(library, "bmm.dtype");
  replace<forms::product_as_out<Operator::bmm>, aten::bmm_outf>(library, "bmm.dtype_out");
  replace<forms::sum_as<Operator::addmm>, aten::addmm>(library, "addmm.dtype");
  replace<forms::sum_as_out<Operator::addmm>, aten::addmm_outf>(library, "addmm.dtype_out");
  replace<forms::sum_as<Operator::baddbmm>, aten::baddbmm>(library, "baddbmm.dtype");
  replace<forms::sum_as_out<Operator::baddbmm>, aten::baddbmm_outf>(library, "baddbmm.dtype_out");
#endif
}

/// The dispatcher warns of each kernel that is replaced, which here is the very purpose.
class IgnoreWarnings final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

/// Our kernels for one backend. aten's come back when the library is destroyed.
class Overrides {
 public:
  Overrides(c10::DispatchKey key, void (*replace_kernels)(torch::Library&))
      : key_(key), replace_kernels_(replace_kernels) {}

  void set_installed(bool installed) {
    if (!installed) return library_.reset();
    if (library_) return;
    IgnoreWarnings ignore;
    const c10::WarningUtils::WarningHandlerGuard guard(&ignore);
    replace_kernels_(library_.emplace(torch::Library::IMPL, "aten", key_, __FILE__, __LINE__));
  }

 private:
  c10::DispatchKey key_;
  void (*replace_kernels_)(torch::Library&);
  std::optional<torch::Library> library_;
};

/// `cpu_too` lets tests without a GPU send CPU products through the same code.
void switch_routing(bool enabled, bool forced, bool cpu_too) {
  static std::mutex mutex;
  // Never destroyed, since at exit the dispatcher may have gone first.
  static auto* const cuda = new Overrides(c10::DispatchKey::CUDA, replace_cuda_kernels);
  static auto* const cpu = new Overrides(c10::DispatchKey::CPU, replace_cpu_kernels);
  const std::lock_guard<std::mutex> lock(mutex);
  set_routing(!enabled ? Routing::off : forced ? Routing::forced : Routing::when_faster);
  cuda->set_installed(enabled);
  cpu->set_installed(enabled && cpu_too);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  library.def("_set_routing(bool enabled, bool forced, bool cpu_too) -> ()", &switch_routing);
}

}  // namespace mygemm::binding
