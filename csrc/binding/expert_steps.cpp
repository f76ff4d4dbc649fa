// Each step is first offered to our kernels. The rest is that step in PyTorch's operations and our
// grouped product, for any device and dtype.
#include "binding/expert_steps.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>

#include <algorithm>

#include "binding/call.h"
#include "binding/expert_kernels.h"
#include "binding/gate.h"
#include "mygemm/operators.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

/// The rows at `places`, where -1 gives any row.
Tensor rows_at(const Tensor& rows, const Tensor& places) {
  return rows.index_select(0, places.clamp_min(0));
}

}  // namespace

Tensor expert_or_past_last(const Tensor& index, std::int64_t experts) {
  return index.masked_fill(index.lt(0), experts).clamp_max_(experts);
}

Tensor weights_by_place(const Tensor& weights, const Sorted& sorted) {
  return weights.flatten().index_select(0, sorted.slots).unsqueeze(1);
}

Tensor by_slot_or_zero(const Tensor& by_place, const Sorted& sorted) {
  return rows_at(by_place, sorted.places.flatten())
      .view_as(sorted.places)
      .masked_fill_(sorted.places.lt(0), 0);
}

Sorted sort_by_expert(const Tensor& index, std::int64_t experts) {
  if (auto done = expert_kernels::sort_by_expert(index, experts)) return *std::move(done);
  const Tensor keys = expert_or_past_last(index, experts).contiguous();
  const auto [sorted_keys, order] = keys.flatten().sort(/*stable=*/true, 0, /*descending=*/false);
  const Tensor slots = order.to(at::kInt);
  return {at::searchsorted(sorted_keys, at::arange(experts, keys.options()), /*out_int32=*/true,
                           /*right=*/true),
          slots, slots.div(std::max<std::int64_t>(index.size(1), 1), "trunc"),
          order.argsort().view_as(keys).to(at::kInt).masked_fill_(keys.eq(experts), -1)};
}

Tensor gathered_product(const Tensor& a, const Sorted& sorted, const Tensor& b,
                        const Tensor& bias) {
  if (auto done = expert_kernels::gathered_product(a, sorted, b, bias)) return *std::move(done);
  return mygemm::grouped_mm(a.index_select(0, sorted.tokens), b, sorted.offsets, optional_of(bias));
}

Tensor gathered_weight_gradient(const Tensor& a, const Sorted& sorted, const Tensor& b,
                                bool column_major) {
  if (auto done = expert_kernels::gathered_weight_gradient(a, sorted, b, column_major))
    return *std::move(done);
  const Tensor gathered = a.index_select(0, sorted.tokens);
  return column_major ? mygemm::grouped_mm(b.t(), gathered, sorted.offsets).mT()
                      : mygemm::grouped_mm(gathered.t(), b, sorted.offsets);
}

Tensor apply_gate(const Tensor& factors, const Gate& gate) {
  if (auto done = expert_kernels::apply_gate(factors, gate)) return *std::move(done);
  return GateTerms(factors, gate).hidden().to(factors.scalar_type()).contiguous();
}

std::pair<Tensor, Tensor> gated_product(const Tensor& x, const Sorted& sorted,
                                        const Tensor& gate_up, const Tensor& bias, const Gate& gate,
                                        bool keep) {
  if (auto done = expert_kernels::gated_product(x, sorted, gate_up, bias, gate, keep))
    return *std::move(done);
  const Tensor factors = gathered_product(x, sorted, gate_up.mT(), bias);
  return {apply_gate(factors, gate), keep ? factors : Tensor()};
}

GateGradients gate_backward(const Tensor& grad_hidden, const Tensor& factors, const Tensor& weights,
                            const Sorted& sorted, const Gate& gate) {
  if (auto done = expert_kernels::gate_backward(grad_hidden, factors, weights, sorted, gate))
    return *std::move(done);
  const GateTerms terms(factors, gate);
  const Tensor hidden = terms.hidden();
  const Tensor weight = weights_by_place(weights, sorted).to(hidden.scalar_type());
  const Tensor grad_factors = terms.backward(grad_hidden.mul(weight)).flatten(1);

  // The order of PyTorch's sum would depend on the number of rows.
  const Tensor by_place =
      mygemm::bmm(hidden.unsqueeze(1), widened(grad_hidden).unsqueeze(2), {}, "ieee");
  return {grad_factors, hidden.mul_(weight).to(factors.scalar_type()).contiguous(),
          by_slot_or_zero(by_place.flatten(), sorted)};
}

GateGradients backward_through_gate(const Tensor& grad, const Tensor& down, const Tensor& factors,
                                    const Tensor& weights, const Sorted& sorted, const Gate& gate) {
  if (auto done = expert_kernels::backward_through_gate(grad, down, factors, weights, sorted, gate))
    return *std::move(done);
  return gate_backward(gathered_product(grad, sorted, down, kNoTensor), factors, weights, sorted,
                       gate);
}

Tensor combine(const Tensor& rows, const Sorted& sorted, const Tensor& weights) {
  if (auto done = expert_kernels::combine(rows, sorted, weights)) return *std::move(done);
  const Tensor sum = rows.new_zeros({sorted.places.size(0), rows.size(1)},
                                    rows.options().dtype(at::toOpMathType(rows.scalar_type())));
  for (std::int64_t k = 0; k < sorted.places.size(1); ++k) {
    const Tensor places = sorted.places.select(1, k);
    const Tensor term = widened(rows_at(rows, places));
    if (weights.defined()) term.mul_(weights.narrow(1, k, 1).to(term.scalar_type()));
    sum.add_(term.masked_fill_(places.lt(0).unsqueeze(1), 0));
  }
  return sum.to(rows.scalar_type());
}

}  // namespace mygemm::binding
