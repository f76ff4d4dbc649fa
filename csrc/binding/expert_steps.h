// The steps of which a layer of experts is made, forward and backward. None synchronises, and no
// shape depends on data.
//
// T tokens each choose top_k of E experts. A slot is one such choice, t * top_k + k, and there are
// S = T * top_k. Its place is its row once the slots are sorted by expert.
//
// The arguments have passed the layer's checks. They may have any strides, and any size may be 0.
// A bias may be undefined. Results are new tensors, contiguous unless said otherwise. Arithmetic is
// in float32, or in float64 for a layer of that dtype, whichever dtype the router's weights have.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <utility>

#include "core/passes.h"

namespace mygemm::binding {

/// S must be less.
inline constexpr std::int64_t kSlotLimit = std::int64_t{1} << 30;

/// The slots in the order of their experts, stably, and those whose index is out of range last.
/// All are int32 and contiguous.
struct Sorted {
  at::Tensor offsets;  ///< (E): the place at which each expert's slots end.
  at::Tensor slots;    ///< (S): the slot at each place.
  at::Tensor tokens;   ///< (S): that slot's token.
  at::Tensor places;   ///< (T, top_k): each slot's place, or -1 if its index is out of range.
};

/// In the first two, the rows of slots that are out of range may hold anything.
struct GateGradients {
  at::Tensor grad_factors;     ///< (S, 2I): weight * gate'(factors) * grad_hidden.
  at::Tensor weighted_hidden;  ///< (S, I): weight * hidden.
  /// (T, top_k), not rounded to 16 bits: <grad_hidden, hidden>, or 0 for a slot out of range.
  at::Tensor grad_weights;
};

/// A copy of `index`, with E in place of whatever is out of range.
at::Tensor expert_or_past_last(const at::Tensor& index, std::int64_t experts);

/// (S, 1), of (T, top_k).
at::Tensor weights_by_place(const at::Tensor& weights, const Sorted& sorted);

/// (T, top_k), of (S): 0 for a slot out of range.
at::Tensor by_slot_or_zero(const at::Tensor& by_place, const Sorted& sorted);

/// `index` is (T, top_k), in int32 or int64.
Sorted sort_by_expert(const at::Tensor& index, std::int64_t experts);

/// grouped_mm(a[tokens], b, offsets, bias): (S, N), of (T, K), (E, K, N) and (E, N).
at::Tensor gathered_product(const at::Tensor& a, const Sorted& sorted, const at::Tensor& b,
                            const at::Tensor& bias);

/// grouped_mm(a[tokens].T, b, offsets): (E, M, N), of (T, M) and (S, N). Each matrix is
/// column-major if asked, so that a gradient has its weight's layout without a copy.
at::Tensor gathered_weight_gradient(const at::Tensor& a, const Sorted& sorted, const at::Tensor& b,
                                    bool column_major);

/// (S, I), of (S, 2I).
at::Tensor apply_gate(const at::Tensor& factors, const Gate& gate);

/// The hidden values (S, I), and their factors (S, 2I), which are undefined unless `keep`. `x` is
/// (T, H), `gate_up` is (E, 2I, H) as the layer has it, and `bias` is (E, 2I).
std::pair<at::Tensor, at::Tensor> gated_product(const at::Tensor& x, const Sorted& sorted,
                                                const at::Tensor& gate_up, const at::Tensor& bias,
                                                const Gate& gate, bool keep);

/// `grad_hidden` is (S, I), and not yet weighted. `weights` is (T, top_k).
GateGradients gate_backward(const at::Tensor& grad_hidden, const at::Tensor& factors,
                            const at::Tensor& weights, const Sorted& sorted, const Gate& gate);

/// The same for grad_hidden = gathered_product(grad, sorted, down).
GateGradients backward_through_gate(const at::Tensor& grad, const at::Tensor& down,
                                    const at::Tensor& factors, const at::Tensor& weights,
                                    const Sorted& sorted, const Gate& gate);

/// (T, H), of (S, H): the sum of each token's rows in the order of k, rounded once. Each is first
/// multiplied by its weight, unless `weights` is undefined. Slots out of range are skipped.
at::Tensor combine(const at::Tensor& rows, const Sorted& sorted, const at::Tensor& weights);

}  // namespace mygemm::binding
