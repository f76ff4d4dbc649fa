// Quantising gathers the tokens, so no product does. The backward pass quantises x again: its
// sorted copy has top_k rows for each token, and would be no smaller than x.
#include "binding/fp8_experts.h"

#include <ATen/ops/arange.h>

#include "binding/backend.h"
#include "binding/fp8_matrix.h"

namespace mygemm::binding::fp8_experts {
namespace {

using at::Tensor;

/// a @ b.T for each group.
Tensor multiply_fp8_groups(const Fp8Matrix& a, const Fp8Matrix& b, const Sorted& sorted,
                           at::ScalarType dtype, const Tensor& out = kNoTensor) {
  return multiply(scaled_grouped_call(a.values, b.values.mT(), a.scales, b.scales.mT(),
                                      sorted.offsets, {dtype, {}, {}}),
                  out);
}

Tensor times_experts(const Fp8Matrix& rows, const Tensor& weights, const Sorted& sorted,
                     at::ScalarType dtype) {
  return multiply_fp8_groups(rows, quantize_fp8(weights, Blocks::squares, Blocks::none).rows,
                             sorted, dtype);
}

/// (E, N, K), of the transposed gradient (N, S) and the input's rows at `places`.
Tensor weights_gradient(const ExpertBackwardCall& call, const Fp8Matrix& grad, const Tensor& input,
                        const Tensor& places, bool column_major) {
  const at::ScalarType dtype = *call.fp8_dtype;
  const Tensor out =
      column_major
          ? input
                .new_empty({call.sorted.offsets.size(0), input.size(1), grad.values.size(0)},
                           input.options().dtype(dtype))
                .mT()
          : Tensor();
  return multiply_fp8_groups(grad,
                             quantize_fp8(input, Blocks::none, Blocks::squares, places).columns,
                             call.sorted, dtype, out);
}

/// Each place, or past the groups the last one in them. A block of a transposed copy spans 128
/// places, and an unused row may hold anything. A row that is repeated changes no scale.
Tensor places_in_use(const Sorted& sorted) {
  const Tensor places = at::arange(sorted.slots.size(0), sorted.slots.options());
  if (sorted.offsets.numel() == 0) return places;
  return places.clamp_max_(sorted.offsets[-1].sub(1).clamp_min_(0));
}

}  // namespace

std::pair<Tensor, Tensor> expert_rows(const ExpertCall& call, const Sorted& sorted, bool keep) {
  const at::ScalarType dtype = call.x.scalar_type();
  Tensor factors =
      times_experts(quantize_fp8(call.x, Blocks::lines, Blocks::none, sorted.tokens).rows,
                    call.gate_up, sorted, dtype);
  const Fp8Matrix hidden =
      quantize_fp8(apply_gate(factors, call.gate), Blocks::lines, Blocks::none).rows;
  if (!keep) factors.reset();
  return {times_experts(hidden, call.down, sorted, dtype), factors};
}

GateGradients through_down(const ExpertBackwardCall& call, const Tensor& grad,
                           ExpertGradients& gradients) {
  const Sorted& sorted = call.sorted;
  const bool for_hidden = needs_grad_hidden(call.wanted);
  const Tensor places = places_in_use(sorted);
  const Fp8Pair grads = quantize_fp8(grad, blocks_if(for_hidden, Blocks::lines),
                                     blocks_if(call.wanted[kDown], Blocks::lines),
                                     sorted.tokens.index_select(0, places));
  GateGradients through = gate_backward(
      for_hidden ? times_experts(grads.rows, call.down.mT(), sorted, grad.scalar_type())
                 : call.zero_grad_hidden(),
      call.factors, call.weights, sorted, call.gate);
  if (call.wanted[kDown]) {
    gradients[kDown] = weights_gradient(call, grads.columns, through.weighted_hidden, places,
                                        call.column_major_down);
  }
  return through;
}

void through_gate_up(const ExpertBackwardCall& call, const Tensor& grad_factors,
                     ExpertGradients& gradients) {
  const Sorted& sorted = call.sorted;
  const Tensor places = places_in_use(sorted);
  Fp8Pair grads = quantize_fp8(grad_factors, blocks_if(call.wanted[kX], Blocks::lines),
                               blocks_if(call.wanted[kGateUp], Blocks::lines), places);
  if (call.wanted[kX]) {
    gradients[kX] = combine(times_experts(std::exchange(grads.rows, {}), call.gate_up.mT(), sorted,
                                          grad_factors.scalar_type()),
                            sorted, kNoTensor);
  }
  if (call.wanted[kGateUp]) {
    gradients[kGateUp] =
        weights_gradient(call, grads.columns, call.x, sorted.tokens.index_select(0, places),
                         call.column_major_gate_up);
  }
}

}  // namespace mygemm::binding::fp8_experts
