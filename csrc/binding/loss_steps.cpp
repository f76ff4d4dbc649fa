// In bfloat16 on Hopper the product's epilogue makes the terms, and nothing passes over them again.
// Elsewhere they come from wide logits, by PyTorch's operations.
#include "binding/loss_steps.h"

#include <ATen/ops/exp.h>
#include <ATen/ops/mul.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "binding/backend.h"
#include "binding/describe.h"
#include "binding/fused_product.h"
#include "binding/linear.h"
#include "core/math.h"
#include "core/passes.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

constexpr std::int64_t kMostTokens = 4096;
constexpr std::int64_t kTokensOfTile = 128;
constexpr std::int64_t kBytesOfLogits = std::int64_t{1} << 28;

Tensor empty_terms(const Tensor& x, std::int64_t classes) {
  return x.new_empty({x.size(0), round_up(classes, kPitchBytes / x.element_size())})
      .narrow(1, 0, classes);
}

std::optional<Softmax> fused_softmax(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                     const Tensor& target, const Tensor& target_rows,
                                     bool keep_terms) {
  if (!has_kernels(x) || x.scalar_type() != at::kBFloat16) return std::nullopt;
  const Tensor rows = with_aligned_rows(x);
  const Tensor columns = weight.t();
  const Call call{operator_for(2, bias.defined()), rows, columns, {}, bias};
  FusedProduct product = FusedProduct::of(call);
  Problem& problem = product.problem;
  problem.epilogue = EpilogueKind::exponential;
  problem.d.strides.row = round_up(problem.n, kPitchBytes / x.element_size());
  if (!product.should_run()) return std::nullopt;

  const Tensor logits =
      multiply({Operator::bmm, rows.unsqueeze(1), target_rows.unsqueeze(2), {at::kFloat, {}, {}}})
          .flatten();
  if (bias.defined()) logits.add_(bias.index_select(0, target));
  const Tensor patches = logits.new_empty({2, ceil_div(problem.n, kPatchCols), problem.m});
  const Tensor targets = target.contiguous();
  product.operands.row_values = logits.const_data_ptr<float>();
  product.operands.targets = targets.const_data_ptr<std::int64_t>();
  product.operands.patch_values = patches.mutable_data_ptr<float>();
  const Tensor terms = product.run("linear_cross_entropy", empty_terms(x, problem.n));

  const Tensor results = logits.new_empty({3, problem.m});
  auto* const values = results.mutable_data_ptr<float>();
  run_pass(x.device(),
           SoftmaxStep{size_of_dim(terms, 0), size_of_dim(terms, 1),
                       keep_terms ? terms.mutable_data_ptr() : nullptr, problem.d.strides.row,
                       product.operands.patch_values, product.operands.row_values, values,
                       values + problem.m, values + 2 * problem.m});
  return Softmax{terms, results[0], results[1], results[2]};
}

bool is_ready(const Tensor& rows) {
  return !rows.defined() || (rows.is_contiguous() && !rows.is_neg());
}

ScaleStep::Term term_of(const ScaledRows& term) {
  if (!term.rows.defined()) return {};
  return {term.rows.const_data_ptr(), term.scales.const_data_ptr<float>(),
          term.scales.numel() == 1 ? 0 : term.scales.stride(0)};
}

}  // namespace

Tensor sum_of_scaled(const ScaledRows& wide, const ScaledRows& narrow, Tensor result) {
  const Tensor& first = wide.rows.defined() ? wide.rows : narrow.rows;
  const Tensor& scales = wide.rows.defined() ? wide.scales : narrow.scales;
  if (const Tensor rows = as_matrix(result); has_kernels(rows) && is_ready(wide.rows) &&
                                             is_ready(narrow.rows) && is_ready(result) &&
                                             is_ready(scales)) {
    const Tensor& typed = narrow.rows.defined() ? narrow.rows : result;
    run_pass(result.device(),
             ScaleStep{operand_matrix(as_matrix(typed)).dtype, size_of_dim(rows, 0),
                       size_of_dim(rows, 1), term_of(wide), term_of(narrow),
                       result.mutable_data_ptr(), result.scalar_type() == at::kFloat});
    return result;
  }
  at::mul_out(result, first, scales);
  return wide.rows.defined() && narrow.rows.defined() ? result.addcmul_(narrow.rows, narrow.scales)
                                                      : result;
}

std::int64_t chunk_length(std::int64_t tokens, std::int64_t bytes_per_token, std::int64_t bytes) {
  const std::int64_t most = std::clamp(bytes / bytes_per_token, kTokensOfTile, kMostTokens);
  return round_up(ceil_div(tokens, ceil_div(tokens, most)), kTokensOfTile);
}

Softmax softmax_of_chunk(const Tensor& x, const Tensor& weight, const Tensor& bias,
                         const Tensor& target, const Tensor& target_rows, bool keep_terms) {
  if (auto done = fused_softmax(x, weight, bias, target, target_rows, keep_terms))
    return *std::move(done);
  const std::int64_t tokens = x.size(0);
  const std::int64_t classes = weight.size(0);
  const at::ScalarType wide = at::toOpMathType(x.scalar_type());
  const double scale = scale_for(x.scalar_type());
  const Tensor loss = x.new_empty({tokens}, wide);
  const Tensor terms = keep_terms ? empty_terms(x, classes) : Tensor();

  // The wide logits and their logarithms are up to four times the terms, so fewer are made at once.
  const std::int64_t length = chunk_length(tokens, classes * loss.element_size(), kBytesOfLogits);
  for (std::int64_t first = 0; first < tokens; first += length) {
    const auto part = [&](const Tensor& all) { return all.slice(0, first, first + length); };
    const Tensor log_p =
        multiply({operator_for(2, bias.defined()), part(x), weight.t(), {wide, {}, {}}, bias})
            .log_softmax(1);
    part(loss).copy_(log_p.gather(1, part(target).unsqueeze(1)).squeeze(1).neg_());
    if (!keep_terms) continue;
    Tensor rows = part(terms);
    at::exp_out(rows, scale == 1 ? log_p : log_p.sub_(std::log(scale)));
  }
  if (!keep_terms) return {{}, {}, {}, loss};
  return {terms.scatter_(1, target.unsqueeze(1), 0), loss.new_full({tokens}, scale),
          loss.neg().expm1_().neg_(), loss};
}

}  // namespace mygemm::binding
