#include "binding/folding.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/TensorUtils.h>
#include <ATen/ops/_unsafe_view.h>

#include <algorithm>
#include <vector>

#include "binding/checks.h"
#include "binding/derivatives.h"
#include "binding/settings.h"

namespace mygemm::binding {
namespace {

/// The batch dimensions, by which operands have them. One that neither has counts as A's.
struct Batches {
  c10::DimVector shared;
  c10::DimVector of_a;
  c10::DimVector of_b;
};

bool is_one(const c10::SymInt& size) { return is_known(size.sym_eq(1)); }

at::Tensor with_rank(at::Tensor tensor, std::int64_t rank) {
  while (tensor.dim() < rank) tensor = tensor.unsqueeze(0);
  return tensor;
}

c10::SymInt volume(c10::SymIntArrayRef sizes, c10::IntArrayRef dims) {
  c10::SymInt product = 1;
  for (const std::int64_t dim : dims) product *= sizes[dim];
  return product;
}

at::Tensor permuted(const at::Tensor& tensor, c10::IntArrayRef order) {
  return std::is_sorted(order.begin(), order.end()) ? tensor : tensor.permute(order);
}

/// Undoes the caller's own `expand`, where the other operand keeps the result's size. Not if each
/// repeat has a derivative of its own, nor in a trace, which later meets other strides.
void drop_repeats(at::Tensor& tensor, const at::Tensor& other) {
  if (at::isTensorSubclassLike(tensor) || at::isTensorSubclassLike(other) ||
      is_differentiated(tensor)) {
    return;
  }
  for (std::int64_t dim = 0; dim < tensor.dim() - 2; ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1 && tensor.size(dim) == other.size(dim)) {
      tensor = tensor.narrow(dim, 0, 1);
    }
  }
}

/// Empty if the batches do not broadcast.
std::optional<Batches> classify(c10::SymIntArrayRef a, c10::SymIntArrayRef b) {
  Batches batches;
  for (std::int64_t dim = 0; dim + 2 < static_cast<std::int64_t>(a.size()); ++dim) {
    if (is_one(b[dim])) {
      batches.of_a.push_back(dim);
    } else if (is_one(a[dim])) {
      batches.of_b.push_back(dim);
    } else if (holds(a[dim].sym_eq(b[dim]))) {
      batches.shared.push_back(dim);
    } else {
      return std::nullopt;
    }
  }
  return batches;
}

/// Where one operand is a single matrix, a stride of 0 repeats it for free, while folding might
/// copy the other operand and the result. But its gradient would be made once for each repeat.
void repeat_single_matrix(at::Tensor& a, at::Tensor& b, Batches& batches) {
  if (!batches.shared.empty() || a.dim() == 2) return;
  const bool repeats_b = batches.of_b.empty();
  at::Tensor& single = repeats_b ? b : a;
  const at::Tensor& batched = repeats_b ? a : b;
  if (needs_gradient(single)) return;
  if (repeats_b ? a.is_contiguous_or_false() : !is_one(volume(a.sym_sizes(), batches.of_a))) return;

  c10::SymDimVector sizes(batched.sym_sizes().begin(), batched.sym_sizes().end() - 2);
  sizes.append({single.sym_size(-2), single.sym_size(-1)});
  // A conjugate view would be resolved at its expanded size.
  single = single.resolve_conj().resolve_neg().expand_symint(sizes);
  batches = *classify(a.sym_sizes(), b.sym_sizes());
}

/// In batch-invariant mode the order of a sum may depend on N, so no batch may be folded into it.
void keep_batches_out_of_columns(at::Tensor& a, const at::Tensor& b, Batches& batches) {
  if (batches.of_b.empty() || !is_batch_invariant()) return;
  c10::SymDimVector sizes(a.sym_sizes().begin(), a.sym_sizes().end());
  for (const std::int64_t dim : batches.of_b) sizes[dim] = b.sym_size(dim);
  a = a.resolve_conj().resolve_neg().expand_symint(sizes);
  batches = *classify(a.sym_sizes(), b.sym_sizes());
}

}  // namespace

Folding::Folding(const at::Tensor& a, const at::Tensor& b) {
  const auto shapes = [&] {
    return c10::str(", but a has shape ", a.sym_sizes(), " and b has shape ", b.sym_sizes());
  };
  check_dense("matmul", a, "a");
  check_dense("matmul", b, "b");
  TORCH_CHECK(a.dim() > 0 && b.dim() > 0, "mygemm::matmul: a and b must be at least 1-D", shapes());
  const std::int64_t rank = std::max<std::int64_t>({a.dim(), b.dim(), 2});
  a_ = with_rank(a, rank);
  b_ = with_rank(b.dim() == 1 ? b.unsqueeze(1) : b, rank);
  TORCH_CHECK(holds(a_.sym_size(-1).sym_eq(b_.sym_size(-2))),
              "mygemm::matmul: a must have as many columns as b has rows", shapes());
  drop_repeats(b_, a_);
  drop_repeats(a_, b_);
  std::optional<Batches> batches = classify(a_.sym_sizes(), b_.sym_sizes());
  TORCH_CHECK(batches.has_value(), "mygemm::matmul: the batch sizes must broadcast", shapes());
  keep_batches_out_of_columns(a_, b_, *batches);
  repeat_single_matrix(a_, b_, *batches);

  auto& [shared, rows, columns] = *batches;
  rows.push_back(rank - 2);
  columns.push_back(rank - 1);
  matrix_sizes_.assign(a_.sym_sizes().begin(), a_.sym_sizes().end());
  for (const std::int64_t dim : columns) matrix_sizes_[dim] = b_.sym_size(dim);
  result_sizes_.assign(matrix_sizes_.begin(), matrix_sizes_.end() - 2);
  if (a.dim() > 1) result_sizes_.push_back(a_.sym_size(-2));
  if (b.dim() > 1) result_sizes_.push_back(b_.sym_size(-1));
  for (const c10::DimVector& dims : {shared, rows, columns}) order_.append(dims);
  if (rank == 2) return;

  // An operand has size 1 in the other's own batches, so one order serves both.
  const c10::SymInt batch = volume(matrix_sizes_, shared);
  const c10::SymInt k = a_.sym_size(-1);
  const c10::SymInt a_sizes[] = {batch, volume(matrix_sizes_, rows), k};
  const c10::SymInt b_sizes[] = {batch, k, volume(matrix_sizes_, columns)};
  const std::size_t first = shared.empty() ? 1 : 0;
  a_ = permuted(a_, order_).reshape_symint(c10::SymIntArrayRef(a_sizes).slice(first));
  b_ = permuted(b_, order_).reshape_symint(c10::SymIntArrayRef(b_sizes).slice(first));
}

at::Tensor Folding::unfold(const at::Tensor& product) const {
  // Nothing else sees `product`, so autograd need not track the result as a view of it.
  if (std::is_sorted(order_.begin(), order_.end())) {
    return at::_unsafe_view_symint(product, result_sizes_);
  }
  c10::SymDimVector sizes;
  std::vector<std::int64_t> inverse(order_.size());
  for (const std::int64_t dim : order_) {
    inverse[dim] = static_cast<std::int64_t>(sizes.size());
    sizes.push_back(matrix_sizes_[dim]);
  }
  return at::_unsafe_view_symint(product, sizes).permute(inverse).view_symint(result_sizes_);
}

std::optional<at::Tensor> Folding::fold_result(const at::Tensor& out) const {
  const at::Tensor moved = permuted(out.view_symint(matrix_sizes_), order_);
  c10::DimVector sizes(a_.sizes());
  sizes.back() = b_.size(-1);
  if (!at::detail::computeStride(moved.sizes(), moved.strides(), sizes)) return std::nullopt;
  return moved.view(sizes);
}

}  // namespace mygemm::binding
