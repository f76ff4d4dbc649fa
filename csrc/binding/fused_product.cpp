#include "binding/fused_product.h"

#include <ATen/ops/empty.h>

#include "binding/describe.h"
#include "binding/settings.h"
#include "core/math.h"
#include "planner/fusion.h"

namespace mygemm::binding {

using at::Tensor;

Tensor with_aligned_rows(const Tensor& matrix) {
  const std::int64_t length = matrix.size(-1);
  const std::int64_t vector = kVectorBytes / matrix.element_size();
  const std::int64_t pitch = matrix.size(-2) == 1 ? round_up(length, vector) : matrix.stride(-2);
  const std::int64_t entry_stride = matrix.dim() == 3 && matrix.size(0) > 1 ? matrix.stride(0) : 0;
  if (is_aligned(matrix.const_data_ptr()) && matrix.stride(-1) == 1 && pitch >= length &&
      (pitch | entry_stride) % vector == 0)
    return matrix;
  c10::DimVector sizes(matrix.sizes());
  sizes.back() = round_up(length, vector);
  return matrix.new_empty(sizes).narrow(-1, 0, length).copy_(matrix);
}

FusedProduct FusedProduct::of(const Call& call) {
  const Factors factors = factors_of(call);
  FusedProduct product{call, problem_of(call, factors), operands_of(call, factors)};
  product.problem.structure = Structure::dense;
  return product;
}

void FusedProduct::gather(const Tensor& places) {
  problem.gathers_a = true;
  (problem.cut == Cut::m ? problem.m : problem.k) = places.size(0);
  operands.gather = places.const_data_ptr<std::int32_t>();
}

bool FusedProduct::differentiate_gate(const Tensor& factors, Activation activation) {
  problem.epilogue = EpilogueKind::gate_backward;
  problem.activation = activation;
  problem.keeps_factors = true;
  operands.forward_factors = factors.const_data_ptr();
  return factors.is_contiguous() && is_aligned(operands.forward_factors);
}

Tensor FusedProduct::keep_factors(std::int64_t count) {
  Tensor factors = at::empty({problem.m, count * problem.n}, call.a.options());
  operands.factors = factors.mutable_data_ptr();
  return factors;
}

bool FusedProduct::should_run() const {
  for (const Tensor* tensor : {&call.a, &call.b, &call.c}) {
    if (tensor->defined() && tensor->is_neg()) return false;
  }
  if constexpr (kHasCuda) {
    return planner::should_fuse(problem, known_gpu(call.a.device()), options_of(call));
  }
  return false;
}

Tensor FusedProduct::run([[maybe_unused]] const char* op, Tensor result) {
  if (!result.defined())
    result = at::empty({problem.m, problem.n}, call.a.options().dtype(call.out_dtype()));
  count_if_invariant();
  operands.d = result.mutable_data_ptr();
  problem.d.aligned = is_aligned(operands.d);
  if constexpr (kHasCuda) run_on_gpu(op, call, problem, operands);
  return result;
}

}  // namespace mygemm::binding
