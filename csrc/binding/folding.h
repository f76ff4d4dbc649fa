// Turns operands of any ranks, whose batches broadcast, into those of one mm or bmm.
//
// A batch dimension that only A has is folded into M, and one that only B has into N, so nothing is
// repeated in memory: an operand is viewed, or where its strides forbid that, copied once at its
// own size. The gradient of a broadcast operand then needs no sum of its own, either.
// Only in batch-invariant mode is A repeated instead, over the batches that B alone has.
#pragma once

#include <c10/util/DimVector.h>

#include <optional>

#include "binding/call.h"

namespace mygemm::binding {

class Folding {
 public:
  /// Raises unless torch.matmul would take the shapes. Symbolic sizes stay symbolic.
  Folding(const at::Tensor& a, const at::Tensor& b);

  /// The product of the folded operands, which it borrows.
  Call call(const Keywords& keywords) const {
    return {operator_for(a_.dim(), /*with_c=*/false), a_, b_, keywords};
  }

  /// The shape that torch.matmul would return.
  c10::SymIntArrayRef result_sizes() const { return result_sizes_; }

  /// From the result of `call`, that of matmul. It is contiguous only if no dimension had to move.
  at::Tensor unfold(const at::Tensor& product) const;

  /// A view of matmul's result to which `call` can write its own, if the strides allow one.
  std::optional<at::Tensor> fold_result(const at::Tensor& out) const;

 private:
  at::Tensor a_;
  at::Tensor b_;
  /// The result's, with a size of 1 standing for the dimension that a vector lacks.
  c10::SymDimVector matrix_sizes_;
  c10::SymDimVector result_sizes_;
  /// Those dimensions as the product holds them: shared batches, A's, rows, B's, columns.
  c10::DimVector order_;
};

}  // namespace mygemm::binding
