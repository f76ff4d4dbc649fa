#include "binding/composites.h"

#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/einsum_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/matmul_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/tensordot_compositeimplicitautograd_dispatch.h>

#include <algorithm>
#include <string>

#include "binding/checks.h"
#include "binding/derivatives.h"
#include "binding/linear.h"
#include "binding/routing.h"
#include "binding/settings.h"

namespace mygemm::binding::composites {
namespace {

namespace aten = at::compositeimplicitautograd;

/// Whether both modes are on, and the tensors are such as routing takes.
template <class... Tensors>
bool applies_to(const Tensor& first, const Tensors&... others) {
  const auto is_alike = [&first](const Tensor& tensor) {
    return tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
           !has_names(tensor) && tensor.dtype() == first.dtype() &&
           tensor.device() == first.device();
  };
  const Routing routing = current_routing();
  return routing.enabled && is_batch_invariant() && is_alike(first) && (is_alike(others) && ...) &&
         routing.covers(first.device().type());
}

/// An out form, from the plain one. As aten's, it is neither differentiated nor autocast.
template <class Form, class... Tensors>
Tensor* copy_to(Tensor& out, const Form& form, const Tensors&... inputs) {
  if (!applies_to(out, inputs...)) return nullptr;
  if (is_differentiated(out) || (is_differentiated(inputs) || ...)) return nullptr;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const Answer result = form(inputs...);
  if (!result) return nullptr;
  at::native::resize_output_symint(out, result->sym_sizes());
  return &out.copy_(*result);
}

/// Whether every dimension but those named has size 1.
bool is_summed_whole(const Tensor& tensor, at::IntArrayRef dims) {
  const auto summed = at::dim_list_to_bitset(dims, tensor.dim());
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (!summed[dim] && !is_known(tensor.sym_size(dim).sym_eq(1))) return false;
  }
  return true;
}

constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

bool contains(std::string_view text, char label) { return text.find(label) != text.npos; }

/// An operand's letters, and a dot if its ellipsis stands for any dimension.
std::string labels_of(std::string_view term, const Tensor& operand) {
  std::string labels;
  for (const char label : term) {
    if (contains(kLetters, label)) labels += label;
  }
  return static_cast<std::int64_t>(labels.size()) < operand.dim() ? labels + '.' : labels;
}

/// What an equation without an arrow means.
std::string implied_result(std::string_view equation) {
  std::string result = "...";
  for (const char label : kLetters) {
    if (std::count(equation.begin(), equation.end(), label) == 1) result += label;
  }
  return result;
}

/// The batch comes first in a result, so the rows are those of the operand that alone has the
/// earliest label. But in "bk,bnk->bn" the batch is shared, and each entry is one row of the left.
bool right_gives_rows(std::string_view left, std::string_view right, std::string_view result) {
  const auto only_left_has = [&](char label) {
    return contains(left, label) && !contains(right, label);
  };
  const bool left_has_rows = std::any_of(result.begin(), result.end(), only_left_has);
  for (const char label : result) {
    if (contains(left, label) != contains(right, label)) return contains(right, label);
    if (contains(left, label) && !left_has_rows) break;
  }
  return false;
}

}  // namespace

Answer linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  if (!bias || !applies_to(x, weight, *bias)) return std::nullopt;
  if (x.dim() == 0 || x.dim() == 2 || weight.dim() != 2) return std::nullopt;
  c10::SymDimVector sizes(x.sym_sizes().begin(), x.sym_sizes().end());
  sizes.back() = weight.sym_size(0);
  if (!is_known(x.sym_size(-1).sym_eq(weight.sym_size(1))) ||
      !at::is_expandable_to(bias->sym_sizes(), c10::SymIntArrayRef(sizes))) {
    return std::nullopt;
  }
  const Tensor c = bias->dim() > 1 ? as_matrix(bias->expand_symint(sizes)) : *bias;
  return at::_unsafe_view_symint(at::addmm(c, as_matrix(x), weight.t()), sizes);
}

Tensor* linear_out(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                   Tensor& out) {
  return bias ? copy_to(out, composites::linear, x, weight, *bias) : nullptr;
}

Answer matmul(const Tensor& a, const Tensor& b) {
  if (!applies_to(a, b) || a.dim() == 0) return std::nullopt;
  if (b.dim() == 1) {
    // The strides of `a` decide between mv, which ignores TF32, and bmm.
    const at::NoTF32Guard no_tf32;
    return aten::matmul(a, b);
  }
  if (b.dim() < 3 || !is_known(a.sym_size(-1).sym_eq(b.sym_size(-2)))) return std::nullopt;
  // A single matrix that is given the batch of `b` stays on the left, in a bmm.
  const Tensor rows = a.dim() == 1 ? a.unsqueeze(0) : a;
  c10::SymDimVector sizes(b.sym_sizes().begin(), b.sym_sizes().end() - 2);
  sizes.append({rows.sym_size(-2), rows.sym_size(-1)});
  if (!at::is_expandable_to(rows.sym_sizes(), c10::SymIntArrayRef(sizes))) return std::nullopt;
  const Tensor result = aten::matmul(rows.expand_symint(sizes), b);
  return a.dim() == 1 ? result.squeeze(-2) : result;
}

Tensor* matmul_out(const Tensor& a, const Tensor& b, Tensor& out) {
  // With `out`, aten's paths differ only where an operand is a vector.
  return a.dim() == 1 || b.dim() == 1 ? copy_to(out, composites::matmul, a, b) : nullptr;
}

Answer tensordot(const Tensor& a, const Tensor& b, at::IntArrayRef a_dims, at::IntArrayRef b_dims) {
  if (!applies_to(a, b) || a.dim() == 0 || a_dims.size() != b_dims.size()) return std::nullopt;
  if (!is_summed_whole(a, a_dims) || !is_summed_whole(b, b_dims)) return std::nullopt;
  c10::DimVector dims;
  for (std::size_t i = 0; i < a_dims.size(); ++i) {
    if (!is_known(a.sym_size(a_dims[i]).sym_eq(b.sym_size(b_dims[i])))) return std::nullopt;
    dims.push_back(c10::maybe_wrap_dim(a_dims[i], a.dim()));
  }
  // The row is given twice, and the first answer kept.
  c10::SymDimVector sizes(a.sym_sizes().begin(), a.sym_sizes().end());
  sizes.emplace_back(2);
  const Tensor both = aten::tensordot(a.unsqueeze(-1).expand_symint(sizes), b, dims, b_dims);
  return both.select(a.dim() - static_cast<std::int64_t>(dims.size()), 0);
}

Tensor* tensordot_out(const Tensor& a, const Tensor& b, at::IntArrayRef a_dims,
                      at::IntArrayRef b_dims, Tensor& out) {
  const auto form = [&](const Tensor& left, const Tensor& right) {
    return composites::tensordot(left, right, a_dims, b_dims);
  };
  return copy_to(out, form, a, b);
}

Answer einsum(std::string_view equation, at::TensorList operands, at::OptionalIntArrayRef path) {
  if (operands.size() != 2 || path || !applies_to(operands[0], operands[1])) return std::nullopt;
  const std::size_t arrow = equation.find("->");
  const std::string_view inputs = equation.substr(0, arrow);
  const std::size_t comma = inputs.find(',');
  const std::size_t unused = kLetters.find_first_not_of(equation);
  if (comma == inputs.npos || unused == kLetters.npos) return std::nullopt;
  const std::string_view terms[] = {inputs.substr(0, comma), inputs.substr(comma + 1)};
  const std::string result =
      arrow == equation.npos ? implied_result(equation) : std::string(equation.substr(arrow + 2));
  const bool swaps =
      right_gives_rows(labels_of(terms[0], operands[0]), labels_of(terms[1], operands[1]), result);
  const int rows = swaps ? 1 : 0;
  const int columns = 1 - rows;

  // aten keeps the operands' order if the result's last label is the second's. So that gets a new
  // one, of size 1.
  const char last = kLetters[unused];
  try {
    return aten::einsum(c10::str(terms[rows], ',', terms[columns], last, "->", result, last),
                        {operands[rows], operands[columns].unsqueeze(-1)})
        .squeeze(-1)
        .contiguous();
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error&) {
    return std::nullopt;  // aten raises it again, in the terms of the user's own equation.
  }
}

}  // namespace mygemm::binding::composites
