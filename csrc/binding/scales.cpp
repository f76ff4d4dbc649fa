#include "binding/scales.h"

#include <c10/util/accumulate.h>

#include <string>

#include "binding/checks.h"
#include "core/math.h"

namespace mygemm::binding {
namespace {

c10::SymInt& size_at(c10::SymDimVector& sizes, int dim) { return *(sizes.end() + dim); }

c10::SymDimVector without(c10::SymDimVector sizes, int dim) {
  sizes.erase(sizes.end() + dim);
  return sizes;
}

/// Whether each size is that of `first` or of `second`. Unknown sizes are assumed to be, unless a
/// known one rules the form out. One condition for all the forms would take sympy minutes.
bool matches(c10::SymIntArrayRef sizes, c10::SymIntArrayRef first, c10::SymIntArrayRef second) {
  if (sizes.size() != first.size()) return false;
  const auto fits = [&](std::size_t i) {
    return sizes[i].sym_eq(first[i]) | sizes[i].sym_eq(second[i]);
  };
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (is_known(~fits(i))) return false;
  }
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (!holds(fits(i))) return false;
  }
  return true;
}

bool broadcasts_in_rank(c10::SymIntArrayRef sizes, c10::SymIntArrayRef full) {
  return matches(sizes, full, c10::SymDimVector(full.size(), 1));
}

/// With each entry along `dim` repeated for its block, up to `extent`.
at::Tensor spread(const at::Tensor& scales, int dim, std::int64_t extent) {
  const at::Tensor column = scales.unsqueeze(dim);
  c10::DimVector sizes(column.sizes());
  *(sizes.end() + dim) = kScaleBlock;
  return column.expand(sizes).flatten(dim - 1, dim).narrow(dim, 0, extent);
}

std::string either(c10::SymIntArrayRef first, c10::SymIntArrayRef second) {
  return c10::str(first, " or ", second);
}

std::string block_forms(const ScaledOperand& operand) {
  return either(operand.block_sizes(1), operand.block_sizes(kScaleBlock));
}

}  // namespace

c10::SymDimVector ScaledOperand::line_sizes() const {
  c10::SymDimVector sizes(values_.sym_sizes());
  size_at(sizes, k_dim_) = 1;
  if (call_.cut() == Cut::k) sizes.insert(sizes.begin(), call_.offs.sym_size(0));
  return sizes;
}

c10::SymDimVector ScaledOperand::block_sizes(std::int64_t lines) const {
  c10::SymDimVector sizes(values_.sym_sizes());
  size_at(sizes, k_dim_) = (size_at(sizes, k_dim_) + (kScaleBlock - 1)) / kScaleBlock;
  if (lines > 1) size_at(sizes, line_dim_) = (size_at(sizes, line_dim_) + (lines - 1)) / lines;
  return sizes;
}

bool ScaledOperand::fits_lines() const {
  const c10::SymIntArrayRef given = scales_.sym_sizes();
  const c10::SymDimVector full = line_sizes();
  if (given.size() >= full.size()) return broadcasts_in_rank(given, full);
  if (given.size() + 1 == full.size()) return broadcasts_in_rank(given, without(full, k_dim_));
  const c10::SymInt count = scales_.sym_numel();
  return is_known(count.sym_eq(1)) ||
         (call_.cut() == Cut::k && holds(count.sym_eq(full[0] * values_.sym_size(line_dim_))));
}

bool ScaledOperand::fits_blocks() const {
  return matches(scales_.sym_sizes(), block_sizes(1), block_sizes(kScaleBlock));
}

at::Tensor ScaledOperand::line_scales() const {
  const c10::SymDimVector full = line_sizes();
  const auto missing = static_cast<std::int64_t>(full.size()) - scales_.dim();
  if (missing > 1 && scales_.numel() != 1) return scales_.view_symint(full);
  return (missing == 1 ? scales_.unsqueeze(k_dim_) : scales_).expand_symint(full);
}

at::Tensor ScaledOperand::line_block_scales() const {
  const std::int64_t lines = values_.size(line_dim_);
  return scales_.size(line_dim_) == lines ? scales_ : spread(scales_, line_dim_, lines);
}

at::Tensor ScaledOperand::packed_line_scales() const {
  const c10::SymDimVector full = line_sizes();
  const std::int64_t count = c10::multiply_integers(c10::asIntArrayRefUnchecked(full));
  const bool is_packed =
      scales_.numel() == 1 || (scales_.numel() == count && scales_.is_contiguous());
  return is_packed ? scales_ : line_scales().contiguous();
}

at::Tensor ScaledOperand::dequantized_blocks() const {
  return values_.to(at::kFloat).mul_(spread(line_block_scales(), k_dim_, values_.size(k_dim_)));
}

Scale ScaledOperand::kind(bool in_blocks) const {
  if (!in_blocks) return scales_.numel() == 1 ? Scale::whole : Scale::vector;
  return scales_.size(line_dim_) == ceil_div(values_.size(line_dim_), kScaleBlock)
             ? Scale::square_blocks
             : Scale::line_blocks;
}

Strides ScaledOperand::scale_strides(bool in_blocks) const {
  const bool is_stack = values_.dim() == 3;
  if (in_blocks) {
    // A stride that no index multiplies may be anything.
    const auto stride = [this](int dim) { return scales_.size(dim) > 1 ? scales_.stride(dim) : 0; };
    return {is_stack ? stride(0) : 0, stride(line_dim_), stride(k_dim_)};
  }
  const bool has_groups = (is_stack || call_.cut() == Cut::k) && scales_.numel() != 1;
  return {has_groups ? values_.size(line_dim_) : 0, 0, 0};
}

void check_scale_shapes(const Call& call) {
  const ScaledOperand a = ScaledOperand::a_of(call);
  const ScaledOperand b = ScaledOperand::b_of(call);
  if (a.fits_lines() && b.fits_lines()) return;
  if (call.a.is_floating_point() && a.fits_blocks() && b.fits_blocks()) return;
  const bool blames_b = a.fits_lines() || a.fits_blocks();
  const c10::SymDimVector full = (blames_b ? b : a).line_sizes();
  const std::string by_block = c10::str("; block scales need 8-bit floats, with scale_a of shape ",
                                        block_forms(a), " and scale_b of shape ", block_forms(b));
  const bool is_a_in_blocks = blames_b && !a.fits_lines();
  const std::string fault =
      is_a_in_blocks
          ? c10::str("scale_a has shape ", call.scale_a.sym_sizes(), " and scale_b has shape ",
                     call.scale_b.sym_sizes())
          : c10::str(blames_b ? "scale_b" : "scale_a", " must have one element, or shape ",
                     either(without(full, blames_b ? -2 : -1), full), ", not ",
                     (blames_b ? call.scale_b : call.scale_a).sym_sizes());
  TORCH_CHECK(false, "mygemm::", name_of(call.op), ": ", fault, by_block);
}

bool has_block_scales(const Call& call) {
  if (!call.is_scaled() || call.scale_a.dim() != call.a.dim()) return false;
  const bool has_several = call.a.size(-1) > kScaleBlock;
  // The usual cases take no search: only where K is cut can scales by line end in another size.
  if (has_several && call.scale_a.size(-1) == 1) return false;
  if (has_several && call.cut() != Cut::k) return true;
  const ScaledOperand a = ScaledOperand::a_of(call);
  const ScaledOperand b = ScaledOperand::b_of(call);
  const bool fit_blocks = a.fits_blocks() && b.fits_blocks();
  if (has_several) return fit_blocks;
  const bool may_count_groups = call.cut() == Cut::k && call.scale_a.size(0) > 1;
  return (may_count_groups && fit_blocks) || !(a.fits_lines() && b.fits_lines());
}

}  // namespace mygemm::binding
