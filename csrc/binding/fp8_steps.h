// The steps of training in fp8, each of them a private operator. A compiler sees these, and so can
// quantise once an input that several layers share.
#pragma once

#include <string_view>
#include <utility>

#include "binding/fp8_matrix.h"

namespace mygemm::binding {

/// Of `top`, with the rows of `bottom` under it unless that is undefined.
Fp8Pair dispatch_quantize(const at::Tensor& top, Blocks rows, Blocks columns,
                          const at::Tensor& bottom = kNoTensor);

/// a @ b.T + bias.
at::Tensor dispatch_fp8_product(const Fp8Matrix& a, const Fp8Matrix& b, at::ScalarType dtype,
                                const at::Tensor& bias = kNoTensor);

/// The hidden values (M, I) in line blocks, and their factors (M, 2I) in `dtype`, which are
/// undefined unless `keep`. `gate_up` is (2I, H) in squares, and I a multiple of their side.
std::pair<Fp8Matrix, at::Tensor> dispatch_fp8_gated_product(const Fp8Matrix& x,
                                                            const Fp8Matrix& gate_up,
                                                            std::string_view activation,
                                                            at::ScalarType dtype, bool keep);

/// The factors' gradient in the blocks that are asked for, and the transposed hidden values.
std::pair<Fp8Pair, Fp8Matrix> dispatch_fp8_gate_backward(const at::Tensor& grad_hidden,
                                                         const at::Tensor& factors,
                                                         std::string_view activation, Blocks rows,
                                                         Blocks columns, Blocks hidden);

}  // namespace mygemm::binding
