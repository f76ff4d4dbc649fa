// Every kernel's launcher, and the one argument that they take.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

#include "core/device.h"
#include "core/operands.h"
#include "core/passes.h"
#include "core/plan.h"
#include "core/problem.h"
#include "layout/lines.h"

namespace mygemm {

inline constexpr int kWarpSize = 32;

struct Queue {
  const Device& device;
  cudaStream_t stream;
  /// Whether the next kernel is a dependent launch. Each launch sets it, for those of the same
  /// call. If null, none is.
  bool* next_starts_early = nullptr;
};

/// The problem is not empty (K may be 0), and the family's spec.h accepts it.
struct Launch {
  Problem problem;
  Operands operands;
  Schedule schedule;
  Queue queue;
};

inline void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  // Clear the error, or the caller's next unrelated check would report it again.
  static_cast<void>(cudaGetLastError());
  throw std::runtime_error(std::string("mygemm: could not ") + action + ": " +
                           cudaGetErrorString(status));
}

// Before the product.

namespace split_fp32 {
struct PackedPair;  // prepare/split_fp32/launch.h has the rest.
}  // namespace split_fp32

namespace pack {
struct Copy {
  const void* source = nullptr;  ///< Null for an operand that stays where it is.
  layout::Lines lines{};
  /// Receives packed_lines(lines): at most kMaxScratchBytes. The padding is left undefined.
  void* destination = nullptr;
};

/// Packs one or both operands in one launch.
void launch(const Copy& a, const Copy& b, const Queue& queue);
}  // namespace pack

namespace bytes {
/// Writes the planes of A and of B, in one launch. A null destination leaves that operand out.
void launch(const Launch& launch, void* planes_a, void* planes_b);
}  // namespace bytes

namespace conversion {
/// Writes the copies that conversion_of_a and conversion_of_b describe.
void launch(const Launch& launch, void* scratch_a, void* scratch_b);
}  // namespace conversion

// The product. A family with launch_dtype spreads its dtypes over files that compile side by side.

// clang-format off
namespace naive     { void launch(const Launch& launch); }
namespace tiny      { void launch(const Launch& launch); }
namespace gemv      { void launch(const Launch& launch); }
namespace outer     { void launch(const Launch& launch); }
namespace wmma      { void launch(const Launch& launch); }
namespace mma_outer { void launch(const Launch& launch); }
namespace tiled     { void launch(const Launch& launch); template <DType> void launch_dtype(const Launch& launch); }
namespace mma       { void launch(const Launch& launch); template <DType> void launch_dtype(const Launch& launch); }
namespace mma_fp32  { void launch(const Launch& launch); template <DType> void launch_dtype(const Launch& launch); }
namespace mma_direct { void launch(const Launch& launch); template <DType> void launch_dtype(const Launch& launch); }
namespace hopper    { void launch(const Launch& launch, const split_fp32::PackedPair& terms); }
// clang-format on

// After the product.

namespace reduce {
/// Finishes `launch` from its schedule's slices, laid out as partial_sums(launch.problem). Those of
/// Plan::passes follow one another. A product of bytes has int32 sums.
void launch(const Launch& launch, const void* partials, int passes = 1);

/// The same for a panel of a symmetric or Hermitian product, whose first output lies `below` rows
/// under the diagonal. Each sum on or under the diagonal is finished in its mirror image too, with
/// the C that is there unless the structure is `symmetric`. The other sums are not read.
void launch_mirrored(const Launch& launch, const void* partials, std::int64_t below);
}  // namespace reduce

// Between the products of a layer.

namespace passes {
void launch(const SortStep& step, const Queue& queue);
void launch(const GateStep& step, const Queue& queue);
void launch(const GateBackwardStep& step, const Queue& queue);
void launch(const CombineStep& step, const Queue& queue);
void launch(const SoftmaxStep& step, const Queue& queue);
void launch(const ScaleStep& step, const Queue& queue);
void launch(const DecodeStep& step, const Queue& queue);
void launch(const QuantizeStep& step, const Queue& queue);
void launch(const QuantizeGateStep& step, const Queue& queue);
}  // namespace passes

}  // namespace mygemm
