#include "planner/routing.h"

namespace mygemm::planner {

bool must_route(const Problem& problem, const Options& options) {
  return is_integer(problem.dtype()) || options.batch_invariant;
}

const char* reason_to_decline(const Problem& problem, const Device& device, const Plan* plan) {
  if (device.capability != 90) return "the kernels have not been measured on this GPU";
  if (!device.has_wgmma) return "this library was built without sm_90a code";
  if (problem.dtype() == DType::f64 || problem.dtype() == DType::c128) {
    return "cuBLAS is level or ahead in float64 and complex128";
  }
  if (problem.empty() || problem.k == 0) return "there is nothing to multiply";
  if (problem.batch == 1 && problem.m == 1 && problem.n == 1) {
    return "there is no fast kernel for one dot product";
  }
  if (plan == nullptr) return nullptr;

  if (plan->family == Family::naive) return "the best plan is the naive kernel";
  if (problem.dtype() == DType::c64 && plan->family != Family::pieces) {
    return "complex64 is known to win on Tensor Cores only";
  }
  return nullptr;
}

}  // namespace mygemm::planner
