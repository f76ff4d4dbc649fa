// In PyTorch's operations and our product, for any device and dtype.
#include "binding/loss_steps.h"

#include <ATen/ops/exp.h>

#include <algorithm>
#include <cmath>

#include "binding/backend.h"
#include "core/math.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

constexpr std::int64_t kMostTokens = 4096;
constexpr std::int64_t kTokensOfTile = 128;
constexpr std::int64_t kBytesOfLogits = std::int64_t{1} << 28;

}  // namespace

std::int64_t chunk_length(std::int64_t tokens, std::int64_t bytes_per_token, std::int64_t bytes) {
  const std::int64_t most = std::clamp(bytes / bytes_per_token, kTokensOfTile, kMostTokens);
  return round_up(ceil_div(tokens, ceil_div(tokens, most)), kTokensOfTile);
}

Softmax softmax_of_chunk(const Tensor& x, const Tensor& weight, const Tensor& bias,
                         const Tensor& target, [[maybe_unused]] const Tensor& target_rows,
                         bool keep_terms) {
  const std::int64_t tokens = x.size(0);
  const std::int64_t classes = weight.size(0);
  const at::ScalarType wide = at::toOpMathType(x.scalar_type());
  const double scale = scale_for(x.scalar_type());
  const Tensor loss = x.new_empty({tokens}, wide);
  const std::int64_t pitch = round_up(classes, kPitchBytes / x.element_size());
  const Tensor terms = keep_terms ? x.new_empty({tokens, pitch}).narrow(1, 0, classes) : Tensor();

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
