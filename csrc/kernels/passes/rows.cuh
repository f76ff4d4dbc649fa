// What the kernels that pass over a layer's rows share. A thread takes a run of 16 bytes.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/passes.h"
#include "kernels/common/dispatch.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/epilogue/formats.cuh"

namespace mygemm::passes {

inline constexpr int kThreads = 128;

template <class Element>
inline constexpr int kRunLength = kVectorBytes / sizeof(Element);

template <class Element>
using Run = Vector<float, kRunLength<Element>>;

/// Calls `visit(Element{})`.
template <class Visitor>
void dispatch_rows(DType dtype, Visitor visit) {
  dispatch_dtype(dtype, [&](auto tag) {
    using Element = typename decltype(tag)::Type;
    if constexpr (std::is_same_v<Accumulator<Element>, float>) visit(Element{});
  });
}

template <class Element>
Grid grid_of_runs(int rows, int width) {
  const std::int64_t runs = std::int64_t{rows} * ceil_div(width, kRunLength<Element>);
  return {smaller(ceil_div(runs, kThreads), kMaxExtent), kThreads};
}

/// Calls `visit(row, first column)` for this thread's runs, in such a grid.
template <class Element, class Visitor>
MYGEMM_DEVICE void for_each_run(int rows, int width, Visitor visit) {
  const int across = ceil_div(width, kRunLength<Element>);
  for (std::int64_t run = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
       run < std::int64_t{rows} * across; run += std::int64_t{gridDim.x} * kThreads) {
    visit(static_cast<int>(run / across), static_cast<int>(run % across) * kRunLength<Element>);
  }
}

MYGEMM_DEVICE float weight_of(const SlotWeights& weights, int slot) {
  const auto read = [&](auto type) {
    return convert<float>(static_cast<const decltype(type)*>(weights.values)[slot]);
  };
  if (weights.values == nullptr) return 1;
  if (weights.dtype == DType::f32) return read(float{});
  return weights.dtype == DType::bf16 ? read(__nv_bfloat16{}) : read(__half{});
}

}  // namespace mygemm::passes
