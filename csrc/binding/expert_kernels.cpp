#include "binding/expert_kernels.h"

#include <ATen/ops/empty.h>

#include "binding/describe.h"
#include "binding/gpu.h"
#include "binding/settings.h"
#include "planner/fusion.h"

namespace mygemm::binding::expert_kernels {
namespace {

using at::Tensor;

#ifdef MYGEMM_WITH_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

/// Without CUDA no tensor gets this far, and gpu.h's functions are not defined.
template <class Step>
void run([[maybe_unused]] c10::Device device, [[maybe_unused]] const Step& step) {
  if constexpr (kHasCuda) run_step_on_gpu(device, step);
}

bool has_kernels(const Tensor& rows) {
  return kHasCuda && rows.is_cuda() && is_summed_in_float32(rows.scalar_type()) &&
         rows.numel() > 0 && rows.size(-1) <= kMaxTiledExtent;
}

DType kernel_dtype(const Tensor& rows) { return operand_matrix(rows).dtype; }

int size_of_dim(const Tensor& tensor, std::int64_t dim) {
  return static_cast<int>(tensor.size(dim));
}

const std::int32_t* numbers_of(const Tensor& tensor) {
  return tensor.const_data_ptr<std::int32_t>();
}

/// The router's weights as the kernels read them. They may be undefined.
Tensor readable(const Tensor& weights) {
  if (!weights.defined()) return weights;
  return (is_summed_in_float32(weights.scalar_type()) ? weights : weights.to(at::kFloat))
      .contiguous();
}

SlotWeights slot_weights(const Tensor& weights) {
  return weights.defined() ? SlotWeights{weights.const_data_ptr(), kernel_dtype(weights)}
                           : SlotWeights{};
}

/// A grouped product whose A is gathered, up to its result. The call's `a` lies as the product
/// reads it, but for its length along the axis that is cut. It must outlive this.
struct GatheredProduct {
  const Call& call;
  Problem problem;
  Operands operands;

  GatheredProduct(const Call& ungathered, const Sorted& sorted)
      : call(ungathered), problem(problem_of(call, factors_of(call))) {
    problem.gathers_a = true;
    (problem.cut == Cut::m ? problem.m : problem.k) = sorted.tokens.size(0);
    operands.a = call.a.const_data_ptr();
    operands.b = call.b.const_data_ptr();
    if (problem.has_c) {
      operands.c = call.c.const_data_ptr();
      operands.beta = kOne;
    }
    operands.offsets = numbers_of(call.offs);
    operands.gather = numbers_of(sorted.tokens);
  }

  bool should_fuse() const {
    if constexpr (kHasCuda) return planner::should_fuse(problem, known_gpu(call.a.device()));
    return false;
  }

  Tensor into(Tensor result) {
    count_if_invariant();
    operands.d = result.mutable_data_ptr();
    problem.d.aligned = is_aligned(operands.d);
    if constexpr (kHasCuda) run_on_gpu("experts", call, problem, operands);
    return result;
  }
};

GateStep gate_step(const Gate& gate, const Tensor& factors, const Tensor& hidden) {
  return {gate,
          kernel_dtype(factors),
          size_of_dim(hidden, 0),
          size_of_dim(hidden, 1),
          factors.const_data_ptr(),
          hidden.mutable_data_ptr()};
}

}  // namespace

std::optional<Sorted> sort_by_expert(const Tensor& index, std::int64_t experts) {
  if (!kHasCuda || !index.is_cuda() || index.numel() == 0 || experts == 0 ||
      experts > SortStep::kMostExperts) {
    return std::nullopt;
  }
  const Tensor keys = index.contiguous();
  const at::TensorOptions ints = keys.options().dtype(at::kInt);
  const std::int64_t count = keys.numel();
  const Sorted sorted{at::empty({experts}, ints), at::empty({count}, ints),
                      at::empty({count}, ints), at::empty(keys.sizes(), ints)};
  const Tensor counts = count > SortStep::kSlotsOfOneBlock
                            ? at::empty({SortStep::kMostBlocks, experts + 1}, ints)
                            : Tensor();
  const auto writable = [](const Tensor& tensor) {
    return tensor.defined() ? tensor.mutable_data_ptr<std::int32_t>() : nullptr;
  };
  run(keys.device(), SortStep{keys.const_data_ptr(), kernel_dtype(keys), static_cast<int>(count),
                              size_of_dim(keys, 1), static_cast<int>(experts),
                              writable(sorted.offsets), writable(sorted.slots),
                              writable(sorted.tokens), writable(sorted.places), writable(counts)});
  return sorted;
}

std::optional<Tensor> gathered_product(const Tensor& a, const Sorted& sorted, const Tensor& b,
                                       const Tensor& bias) {
  if (!has_kernels(a)) return std::nullopt;
  const Call call = grouped_call(a, b, sorted.offsets, bias, {});
  GatheredProduct product(call, sorted);
  if (!product.should_fuse()) return std::nullopt;
  return product.into(at::empty({product.problem.m, product.problem.n}, a.options()));
}

std::optional<Tensor> gathered_weight_gradient(const Tensor& a, const Sorted& sorted,
                                               const Tensor& b, bool column_major) {
  if (!has_kernels(a)) return std::nullopt;
  const Tensor columns = a.t();
  const Call call = grouped_call(columns, b, sorted.offsets, kNoTensor, {});
  GatheredProduct product(call, sorted);
  Problem& problem = product.problem;
  if (column_major) problem.d.strides = {problem.m * problem.n, 1, problem.m};
  if (!product.should_fuse()) return std::nullopt;
  const Strides& d = problem.d.strides;
  return product.into(
      a.new_empty_strided({problem.batch, problem.m, problem.n}, {d.batch, d.row, d.col}));
}

std::optional<std::pair<Tensor, Tensor>> gated_product(const Tensor& x, const Sorted& sorted,
                                                       const Tensor& gate_up, const Tensor& bias,
                                                       const Gate& gate, bool keep) {
  // The epilogue gates sums that are not yet rounded, and so gives other bits than a pass of its
  // own. Whether it can depends on the weights' alignment, which in the invariant mode nothing may.
  const std::int64_t width = gate_up.size(1) / 2;
  if (!has_kernels(x) || bias.defined() || gate.interleaved || gate.limit || is_batch_invariant() ||
      (x.size(1) | width) * x.element_size() % kVectorBytes != 0) {
    return std::nullopt;
  }
  const Tensor gates = gate_up.narrow(1, 0, width).mT();
  const Call call = grouped_call(x, gates, sorted.offsets, kNoTensor, {});
  GatheredProduct product(call, sorted);
  Problem& problem = product.problem;
  problem.epilogue = EpilogueKind::gated;
  problem.activation = gate.activation;
  problem.keeps_factors = keep;
  product.operands.to_up = width * gate_up.stride(1) * x.element_size();
  Tensor gathered;
  if (!product.should_fuse()) {
    problem.gathers_a = false;
    problem.a = {problem.dtype(), {0, problem.k, 1}, true};
    if (!product.should_fuse()) return std::nullopt;
    gathered = x.index_select(0, sorted.tokens);
    product.operands.a = gathered.const_data_ptr();
  }
  const Tensor factors = keep ? at::empty({problem.m, 2 * width}, x.options()) : Tensor();
  if (keep) product.operands.factors = factors.mutable_data_ptr();
  return std::pair(product.into(at::empty({problem.m, width}, x.options())), factors);
}

std::optional<Tensor> apply_gate(const Tensor& factors, const Gate& gate) {
  if (!has_kernels(factors)) return std::nullopt;
  const Tensor hidden = at::empty({factors.size(0), factors.size(1) / 2}, factors.options());
  const Tensor rows = factors.contiguous();
  run(factors.device(), gate_step(gate, rows, hidden));
  return hidden;
}

std::optional<GateGradients> gate_backward(const Tensor& grad_hidden, const Tensor& factors,
                                           const Tensor& weights, const Sorted& sorted,
                                           const Gate& gate) {
  if (!has_kernels(factors)) return std::nullopt;
  const GateGradients gradients{at::empty(factors.sizes(), factors.options()),
                                at::empty(grad_hidden.sizes(), factors.options()),
                                at::empty(weights.sizes(), factors.options().dtype(at::kFloat))};
  const Tensor rows = factors.contiguous();
  const Tensor grads = grad_hidden.contiguous();
  const Tensor by_slot = readable(weights);
  run(factors.device(),
      GateBackwardStep{gate_step(gate, rows, gradients.weighted_hidden), grads.const_data_ptr(),
                       slot_weights(by_slot), numbers_of(sorted.slots), numbers_of(sorted.places),
                       gradients.grad_factors.mutable_data_ptr(),
                       gradients.grad_weights.mutable_data_ptr<float>()});
  return gradients;
}

std::optional<Tensor> combine(const Tensor& rows, const Sorted& sorted, const Tensor& weights) {
  if (!has_kernels(rows)) return std::nullopt;
  const Tensor result = at::empty({sorted.places.size(0), rows.size(1)}, rows.options());
  const Tensor by_place = rows.contiguous();
  const Tensor by_slot = readable(weights);
  run(rows.device(),
      CombineStep{kernel_dtype(rows), size_of_dim(result, 0), size_of_dim(sorted.places, 1),
                  size_of_dim(result, 1), by_place.const_data_ptr(), slot_weights(by_slot),
                  numbers_of(sorted.places), result.mutable_data_ptr()});
  return result;
}

}  // namespace mygemm::binding::expert_kernels
