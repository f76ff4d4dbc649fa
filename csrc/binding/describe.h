// Translates a checked call into the core's vocabulary.
#pragma once

#include <c10/util/DimVector.h>

#include <optional>

#include "binding/call.h"
#include "core/dtype.h"
#include "core/operands.h"
#include "core/problem.h"

namespace mygemm::binding {

/// Empty for a dtype that has no kernels.
std::optional<DType> dtype_of(at::ScalarType dtype);

/// Of a matrix or a batch, whose dtype has kernels.
Matrix operand_matrix(const at::Tensor& tensor);

/// The same view of memory that does not exist, on which copies cost nothing.
at::Tensor outline_of(const at::Tensor& tensor);

c10::SymDimVector result_sizes(const Call& call);

/// alpha and beta as the product uses them, and what follows from their values. As in BLAS, a
/// term whose factor is 0 is not read, so a NaN in it does not reach the result.
struct Factors {
  Scalar alpha = kOne;
  Scalar beta = kZero;
  bool reads_product = true;
  bool reads_c = false;
};

/// Converts as PyTorch does: an integer product drops fractions, and a value out of range raises.
Factors factors_of(const Call& call);

/// Recognises a matrix times a transposed view of itself.
Structure structure_of(const Call& call);

/// Whether a gated call's weights have the one set of strides that a Problem has for both.
bool weights_lie_alike(const Call& call);

/// Without `out`, for a result that is contiguous and aligned.
Problem problem_of(const Call& call, const Factors& factors, const at::Tensor& out = kNoTensor);

/// All but D.
Operands operands_of(const Call& call, const Factors& factors);

}  // namespace mygemm::binding
