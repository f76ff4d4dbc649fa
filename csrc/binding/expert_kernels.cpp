#include "binding/expert_kernels.h"

#include <ATen/ops/empty.h>

#include "binding/describe.h"
#include "binding/fused_product.h"
#include "binding/gate.h"

namespace mygemm::binding::expert_kernels {
namespace {

using at::Tensor;

constexpr const char* kExpertsName = "experts";

DType kernel_dtype(const Tensor& rows) { return operand_matrix(rows).dtype; }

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

/// Whether an epilogue can be this gate.
bool has_epilogue(const Gate& gate) { return !gate.interleaved && !gate.limit; }

/// Makes a gathered product run on a copy of its rows, if it is better so. Empty if it should not
/// run either way. The tensor is undefined if there is no copy, and must outlive the launch.
std::optional<Tensor> gather_or_copy(FusedProduct& product, const Sorted& sorted) {
  product.gather(sorted.tokens);
  if (product.should_run()) return Tensor();
  Problem& problem = product.problem;
  problem.gathers_a = false;
  problem.a = {problem.dtype(), {0, problem.k, 1}, true};
  if (!product.should_run()) return std::nullopt;
  Tensor copy = product.call.a.index_select(0, sorted.tokens);
  product.operands.a = copy.const_data_ptr();
  return copy;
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
  run_pass(keys.device(),
           SortStep{keys.const_data_ptr(), kernel_dtype(keys), static_cast<int>(count),
                    size_of_dim(keys, 1), static_cast<int>(experts), writable(sorted.offsets),
                    writable(sorted.slots), writable(sorted.tokens), writable(sorted.places),
                    writable(counts)});
  return sorted;
}

std::optional<Tensor> gathered_product(const Tensor& a, const Sorted& sorted, const Tensor& b,
                                       const Tensor& bias) {
  if (!has_kernels(a)) return std::nullopt;
  const Call call = grouped_call(a, b, sorted.offsets, bias, {});
  FusedProduct product = FusedProduct::of(call);
  product.gather(sorted.tokens);
  if (!product.should_run()) return std::nullopt;
  return product.run(kExpertsName);
}

std::optional<Tensor> gathered_weight_gradient(const Tensor& a, const Sorted& sorted,
                                               const Tensor& b, bool column_major) {
  if (!has_kernels(a)) return std::nullopt;
  const Tensor columns = a.t();
  const Call call = grouped_call(columns, b, sorted.offsets, kNoTensor, {});
  FusedProduct product = FusedProduct::of(call);
  product.gather(sorted.tokens);
  Problem& problem = product.problem;
  if (column_major) problem.d.strides = {problem.m * problem.n, 1, problem.m};
  if (!product.should_run()) return std::nullopt;
  const Strides& d = problem.d.strides;
  return product.run(kExpertsName, a.new_empty_strided({problem.batch, problem.m, problem.n},
                                                       {d.batch, d.row, d.col}));
}

std::optional<std::pair<Tensor, Tensor>> gated_product(const Tensor& x, const Sorted& sorted,
                                                       const Tensor& gate_up, const Tensor& bias,
                                                       const Gate& gate, bool keep) {
  const std::int64_t width = gate_up.size(1) / 2;
  if (!has_kernels(x) || bias.defined() || !has_epilogue(gate) ||
      (x.size(1) | width) * x.element_size() % kVectorBytes != 0) {
    return std::nullopt;
  }
  const Tensor gates = gate_up.narrow(1, 0, width).mT();
  const Call call = grouped_call(x, gates, sorted.offsets, kNoTensor, {});
  FusedProduct product = FusedProduct::of(call);
  product.problem.epilogue = EpilogueKind::gated;
  product.problem.activation = gate.activation;
  product.problem.keeps_factors = keep;
  product.operands.to_up = width * gate_up.stride(1) * x.element_size();
  const std::optional<Tensor> copy = gather_or_copy(product, sorted);
  if (!copy) return std::nullopt;
  const Tensor factors = keep ? product.keep_factors(2) : Tensor();
  return std::pair(product.run(kExpertsName), factors);
}

std::optional<GateGradients> backward_through_gate(const Tensor& grad, const Tensor& down,
                                                   const Tensor& factors, const Tensor& weights,
                                                   const Sorted& sorted, const Gate& gate) {
  if (!has_kernels(grad) || !has_epilogue(gate)) return std::nullopt;
  const Call call = grouped_call(grad, down, sorted.offsets, kNoTensor, {});
  FusedProduct product = FusedProduct::of(call);
  if (!product.differentiate_gate(factors, gate.activation)) return std::nullopt;
  const std::optional<Tensor> copy = gather_or_copy(product, sorted);
  if (!copy) return std::nullopt;
  const Tensor by_place = weights_by_place(weights, sorted).to(at::kFloat);
  const Tensor dots =
      by_place.new_empty({ceil_div(product.problem.n, kPatchCols), product.problem.m});
  product.operands.row_values = by_place.const_data_ptr<float>();
  product.operands.patch_values = dots.mutable_data_ptr<float>();
  const Tensor grad_factors = product.keep_factors(2);
  const Tensor weighted_hidden = product.run(kExpertsName);
  return GateGradients{grad_factors, weighted_hidden, by_slot_or_zero(dots.sum(0), sorted)};
}

std::optional<Tensor> apply_gate(const Tensor& factors, const Gate& gate) {
  if (!has_kernels(factors)) return std::nullopt;
  const Tensor hidden = at::empty({factors.size(0), factors.size(1) / 2}, factors.options());
  const Tensor rows = factors.contiguous();
  run_pass(factors.device(), gate_step(gate, rows, hidden));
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
  run_pass(factors.device(),
           GateBackwardStep{gate_step(gate, rows, gradients.weighted_hidden),
                            grads.const_data_ptr(), slot_weights(by_slot), numbers_of(sorted.slots),
                            numbers_of(sorted.places), gradients.grad_factors.mutable_data_ptr(),
                            gradients.grad_weights.mutable_data_ptr<float>()});
  return gradients;
}

std::optional<Tensor> combine(const Tensor& rows, const Sorted& sorted, const Tensor& weights) {
  if (!has_kernels(rows)) return std::nullopt;
  const Tensor result = at::empty({sorted.places.size(0), rows.size(1)}, rows.options());
  const Tensor by_place = rows.contiguous();
  const Tensor by_slot = readable(weights);
  run_pass(rows.device(),
           CombineStep{kernel_dtype(rows), size_of_dim(result, 0), size_of_dim(sorted.places, 1),
                       size_of_dim(result, 1), by_place.const_data_ptr(), slot_weights(by_slot),
                       numbers_of(sorted.places), result.mutable_data_ptr()});
  return result;
}

}  // namespace mygemm::binding::expert_kernels
