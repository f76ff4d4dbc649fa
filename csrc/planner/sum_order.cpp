#include "planner/invariance.h"

#include "kernels/mma/spec.h"
#include "kernels/recast/spec.h"
#include "kernels/tiny/spec.h"

namespace mygemm::planner {

SumOrder invariant_order(const Problem& problem, const Device& device, Precision precision) {
  const bool is_fp8 = is_8_bit_float(problem.dtype());
  // Tensor Cores may need copies of such operands, which this mode cannot cut along K. Beyond this
  // depth those of one panel pass the limit on scratch memory.
  constexpr std::int64_t kDeepestCopy = 1'000'000;
  if ((is_fp8 || recast::is_mixed(problem)) && problem.k > kDeepestCopy) {
    return {Summation::in_order, 1};
  }
  if (is_fp8 && device.has_wgmma && problem.k > 0) return {Summation::of_pieces, 1};
  const DType dtype = is_fp8 ? DType::f16 : recast::common_dtype(problem);
  const bool has_tensor_cores = mma::takes(dtype) &&
                                device.code_capability >= mma::least_capability(dtype) &&
                                (dtype != DType::f32 || precision == Precision::tf32);
  // Such a row may be one of a huge batch of tiny matrices.
  const bool may_be_tiny = problem.n <= tiny::kSide && problem.k <= tiny::kSide;
  if (!has_tensor_cores || may_be_tiny || problem.k == 0) return {Summation::in_order, 1};

  // With few rows, a narrow and deep product (a router, a low-rank adapter) would occupy a handful
  // of SMs, so it is always split. Wider ones fill the GPU without, and large M would pay for it.
  const bool narrow_and_deep = problem.n <= 256 && problem.k >= 4096;
  // In Turing's code mma adds 8 terms at a time. A later GPU translates its wmma to add 16.
  const bool wmma_differs = device.code_capability < 80 && device.capability >= 80;
  return {Summation::tensor_core, narrow_and_deep ? 4 : 1, wmma_differs};
}

}  // namespace mygemm::planner
