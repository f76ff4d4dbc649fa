// nvcuda::wmma::load_matrix_sync for a matrix in shared memory. For bfloat16 alone, nvcc drops the
// address space from that call, and one ldmatrix becomes four generic loads and four transposes.
#pragma once

#include <mma.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/macros.h"
#include "ptx/shared_memory.cuh"

namespace mygemm::ptx {

template <class Use, class Element, class Order>
MYGEMM_DEVICE void wmma_load_shared(nvcuda::wmma::fragment<Use, 16, 16, 16, Element, Order>& to,
                                    const Element* matrix, int pitch) {
  if constexpr (std::is_same_v<Element, __half>) {
    nvcuda::wmma::load_matrix_sync(to, matrix, pitch);
  } else {
    constexpr bool kIsA = std::is_same_v<Use, nvcuda::wmma::matrix_a>;
    constexpr bool kByRows = std::is_same_v<Order, nvcuda::wmma::row_major>;
    std::uint32_t words[4];
#define MYGEMM_WMMA_LOAD(use, order)                                            \
  asm volatile("wmma.load." use ".sync.aligned." order                          \
               ".m16n16k16.shared.bf16"                                         \
               " {%0, %1, %2, %3}, [%4], %5;"                                   \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) \
               : "r"(shared_address(matrix)), "r"(pitch)                        \
               : "memory")
    if constexpr (kIsA && kByRows) MYGEMM_WMMA_LOAD("a", "row");
    if constexpr (kIsA && !kByRows) MYGEMM_WMMA_LOAD("a", "col");
    if constexpr (!kIsA && kByRows) MYGEMM_WMMA_LOAD("b", "row");
    if constexpr (!kIsA && !kByRows) MYGEMM_WMMA_LOAD("b", "col");
#undef MYGEMM_WMMA_LOAD
    static_assert(sizeof(to.x) == sizeof(words));
    std::memcpy(static_cast<void*>(to.x), words, sizeof(words));
  }
}

}  // namespace mygemm::ptx
