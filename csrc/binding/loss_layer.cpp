// The gradient of a token's logits is p - (1 - smoothing) * onehot(target) - smoothing / V. Only
// the probabilities of the other classes go through the 16-bit products. The target's term, which
// is the largest, and the uniform one, which has rank one, are added apart and never rounded to 16
// bits.
#include "binding/loss_layer.h"

#include <ATen/ops/_assert_async.h>
#include <ATen/ops/_index_put_impl.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>

#include <limits>

#include "binding/backend.h"
#include "binding/linear.h"
#include "binding/loss_steps.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

constexpr std::int64_t kBytesOfTerms = std::int64_t{1} << 30;

/// Raises as PyTorch does for a target out of range. An ignored token gets any class in range: a
/// different one from its neighbours, because add_rows takes equal indices one after another.
Tensor targets_in_range(const Tensor& given, const Tensor& ignored, std::int64_t classes) {
  Tensor target =
      at::where(ignored, at::arange(given.size(0), given.options()).remainder_(classes), given);
  const Tensor outside = target.lt(0).logical_or_(target.ge(classes));
  if (target.is_cpu()) {
    TORCH_CHECK_INDEX(!outside.any().item<bool>(), "Target ",
                      target.masked_select(outside)[0].item<std::int64_t>(), " is out of bounds.");
  } else {
    at::_assert_async(outside.any().logical_not_(),
                      "mygemm::linear_cross_entropy: a target is out of bounds");
  }
  return target;
}

/// sums[index] += rows, in a fixed order. Each of the two uses atomics on the other's device.
void add_rows(Tensor sums, const Tensor& index, const Tensor& rows) {
  if (sums.is_cpu()) {
    sums.index_add_(0, index, rows);
  } else {
    at::_index_put_impl_(sums, c10::List<std::optional<Tensor>>({index}), rows, /*accumulate=*/true,
                         /*unsafe=*/true);
  }
}

/// The weighted gradient of a chunk's logits: terms * of_terms + onehot * of_target - of_all.
struct LogitGradient {
  Tensor terms;
  Tensor target;
  Tensor of_terms;  ///< This and the next two are (t, 1), and wide.
  Tensor of_target;
  Tensor of_all;  ///< Undefined without smoothing.

  LogitGradient(const Softmax& softmax, const Tensor& targets, const Tensor& token_weights,
                double smoothing)
      : terms(softmax.terms),
        target(targets),
        of_terms(softmax.scale.mul(token_weights).unsqueeze(1)),
        of_target(softmax.others.neg().add_(smoothing).mul_(token_weights).unsqueeze(1)),
        of_all(smoothing > 0
                   ? token_weights.mul(smoothing / static_cast<double>(terms.size(1))).unsqueeze(1)
                   : Tensor()) {}

  /// sums = this @ weight.
  void write_input_gradient(const Tensor& sums, const Tensor& weight, const Tensor& target_rows,
                            const Tensor& sum_of_rows) const {
    multiply({Operator::mm, terms, weight, {sums.scalar_type(), {}, {}}}, sums);
    sum_of_scaled({sums, of_terms}, {target_rows, of_target}, sums);
    if (of_all.defined()) sums.addcmul_(sum_of_rows, of_all, -1);
  }

  /// sums += this.T @ x, but for the uniform term. The first chunk does not read the sums.
  void add_weight_gradient(const Tensor& sums, const Tensor& x, bool is_first) const {
    // float16's scale goes into alpha: in the operand it would underflow.
    const double alpha = scale_for(x.scalar_type());
    const Tensor scaled = sum_of_scaled({}, {x, of_terms.div(alpha)}, x.new_empty(x.sizes()));
    multiply({Operator::addmm,
              terms.t(),
              scaled,
              {sums.scalar_type(), {}, {}},
              sums,
              is_first ? 0 : 1,
              alpha},
             sums);
    add_rows(sums, target, sum_of_scaled({}, {x, of_target}, sums.new_empty(x.sizes())));
  }
};

/// The state of one pass, with the tokens in one dimension.
class LossPass {
 public:
  explicit LossPass(const LossCall& call)
      : call_(call),
        wide_(at::toOpMathType(call.x.scalar_type())),
        x_(as_matrix(call.x)),
        ignored_(call.target.flatten().eq(call.ignore_index)),
        target_(targets_in_range(call.target.flatten(), ignored_, call.weight.size(0))),
        token_weights_(ignored_.logical_not().to(wide_)),
        losses_(x_.new_empty({x_.size(0)}, wide_)) {
    const Tensor* inputs[] = {&call.x, &call.weight, &call.bias};
    for (std::size_t input = 0; input < sums_.size(); ++input) {
      if (call.wanted[input]) sums_[input] = x_.new_empty(inputs[input]->sizes(), wide_);
    }
    if (call.smoothing > 0) sum_of_rows_ = call.weight.sum(0, /*keepdim=*/false, wide_);
  }

  LossResult run() {
    const Tensor count = token_weights_.sum();
    const bool is_mean = call_.reduction == LossReduction::mean;
    // With every token ignored the mean is NaN, but its gradients are 0.
    Tensor unit = is_mean ? count.clamp_min(1).reciprocal_() : count.new_ones({});
    const std::int64_t tokens = x_.size(0);
    if (tokens > 0) {
      if (call_.grad_losses.defined()) unit.mul_(weigh_tokens());
      const std::int64_t length =
          chunk_length(tokens, call_.weight.size(0) * x_.element_size(), kBytesOfTerms);
      for (std::int64_t first = 0; first < tokens; first += length)
        run_chunk(first, first + length);
      if (call_.smoothing > 0) subtract_uniform_terms();
    } else {
      for (const Tensor& sums : sums_) {
        if (sums.defined()) sums.zero_();
      }
    }
    losses_.masked_fill_(ignored_, 0);
    if (call_.reduction == LossReduction::none) return {losses_.view_as(call_.target), unit, sums_};
    return {is_mean ? losses_.sum().div_(count) : losses_.sum(), unit, sums_};
  }

 private:
  /// Returns the largest weight and divides by it, so that no 16-bit operand leaves its range.
  Tensor weigh_tokens() {
    token_weights_.copy_(call_.grad_losses.flatten()).masked_fill_(ignored_, 0);
    Tensor largest = token_weights_.abs().max().clamp_min_(std::numeric_limits<float>::min());
    token_weights_.div_(largest);
    return largest;
  }

  void run_chunk(std::int64_t first, std::int64_t end) const {
    const auto part = [&](const Tensor& all) { return all.slice(0, first, end); };
    const Tensor x = part(x_);
    const Tensor target = part(target_);
    const Tensor target_rows = call_.weight.index_select(0, target);
    const auto& [wants_x, wants_weight, wants_bias] = call_.wanted;
    const bool wants_any = wants_x || wants_weight || wants_bias;

    const Softmax softmax =
        softmax_of_chunk(x, call_.weight, call_.bias, target, target_rows, wants_any);
    part(losses_).copy_(smoothed(softmax.loss, x, target, target_rows));
    if (!wants_any) return;

    const LogitGradient gradient(softmax, target, part(token_weights_), call_.smoothing);
    if (wants_x) {
      gradient.write_input_gradient(part(as_matrix(sums_[kInputA])), call_.weight, target_rows,
                                    sum_of_rows_);
    }
    if (wants_weight) gradient.add_weight_gradient(sums_[kInputB], x, first == 0);
    // The bias is the weight of an input that is always 1.
    if (wants_bias) {
      gradient.add_weight_gradient(sums_[kInputC].unsqueeze(1), x.new_ones({x.size(0), 1}),
                                   first == 0);
    }
  }

  /// Smoothing adds its share of how far the target's logit lies above the mean logit.
  Tensor smoothed(const Tensor& loss, const Tensor& x, const Tensor& target,
                  const Tensor& target_rows) const {
    if (call_.smoothing == 0) return loss;
    const Tensor above = target_rows.sub(sum_of_rows_.div(call_.weight.size(0))).mul_(x).sum(1);
    if (call_.bias.defined())
      above.add_(call_.bias.index_select(0, target)).sub_(call_.bias.mean(wide_));
    // A target's logit of -inf would make a NaN of it.
    return at::where(loss.isinf(), loss, loss.add(above, call_.smoothing));
  }

  /// Every class has the same, so one pass serves all the chunks.
  void subtract_uniform_terms() const {
    const double share = call_.smoothing / static_cast<double>(call_.weight.size(0));
    if (call_.wanted[kInputB])
      sums_[kInputB].sub_(x_.mul(token_weights_.unsqueeze(1)).sum(0), share);
    if (call_.wanted[kInputC]) sums_[kInputC].sub_(token_weights_.sum(), share);
  }

  const LossCall& call_;
  at::ScalarType wide_;
  Tensor x_;
  Tensor ignored_;
  Tensor target_;
  Tensor token_weights_;  ///< 0 for a token that is ignored.
  Tensor losses_;
  Tensor sum_of_rows_;  ///< Of the weight, if there is smoothing.
  std::array<Tensor, kInputCount> sums_;
};

}  // namespace

LossResult cross_entropy(const LossCall& call) { return LossPass(call).run(); }

}  // namespace mygemm::binding
