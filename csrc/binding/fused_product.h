// For the steps of a layer that have kernels of their own. Each asks here whether it can use them,
// and otherwise goes on in PyTorch's operations.
#pragma once

#include <cstdint>

#include "binding/call.h"
#include "binding/gpu.h"
#include "core/operands.h"

namespace mygemm::binding {

#ifdef MYGEMM_WITH_CUDA
inline constexpr bool kHasCuda = true;
#else
inline constexpr bool kHasCuda = false;
#endif

/// Whether the passes of core/passes.h take such rows.
inline bool has_kernels(const at::Tensor& rows) {
  return kHasCuda && rows.is_cuda() && is_summed_in_float32(rows.scalar_type()) &&
         rows.numel() > 0 && rows.size(0) <= kMaxTiledExtent && rows.size(-1) <= kMaxTiledExtent;
}

/// Without CUDA no tensor gets this far, and gpu.h's functions are not defined.
template <class Step>
void run_pass([[maybe_unused]] c10::Device device, [[maybe_unused]] const Step& step) {
  if constexpr (kHasCuda) run_step_on_gpu(device, step);
}

inline int size_of_dim(const at::Tensor& tensor, std::int64_t dim) {
  return static_cast<int>(tensor.size(dim));
}

/// The matrix, or stack of them, itself if TMA can load its rows, and otherwise a copy.
at::Tensor with_aligned_rows(const at::Tensor& matrix);

/// A product that does more than a Call can say. It starts as its call, which must outlive it.
struct FusedProduct {
  const Call& call;
  Problem problem;
  Operands operands;

  static FusedProduct of(const Call& call);

  /// Makes it take `a`'s lines, along the axis that is cut, from these int32 places.
  void gather(const at::Tensor& places);

  /// Makes it the backward pass of the gate that has kept these factors, if it can read them.
  bool differentiate_gate(const at::Tensor& factors, Activation activation);

  /// A new tensor for the factors that the problem keeps, `count` to an output.
  at::Tensor keep_factors(std::int64_t count);

  /// See planner::should_fuse.
  bool should_run() const;

  /// Runs it, and returns the result: a new contiguous matrix unless one is given. Errors name the
  /// operator `op`.
  at::Tensor run(const char* op, at::Tensor result = {});
};

}  // namespace mygemm::binding
