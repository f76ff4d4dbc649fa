// Stands in for nvcuda::wmma with 16 x 16 x 16 fragments. The interface leaves open which lane
// holds what. Here a lane owns half a row of the sums, and loads all that it needs for them.
#pragma once

#include <type_traits>

#include "cuda_runtime.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <class Use, int kM, int kN, int kK, class Element, class Order = void>
struct fragment {
  static_assert(kM == 16 && kN == 16 && kK == 16);
  // Sums: [column]. A: [k]. B: [column][k].
  float x[std::is_same_v<Use, accumulator> ? 8 : std::is_same_v<Use, matrix_a> ? 16 : 8 * 16];
};

using Sums = fragment<accumulator, 16, 16, 16, float>;

inline int own_row() { return mygemm::emulation::lane() / 2; }
inline int own_col() { return mygemm::emulation::lane() % 2 * 8; }

inline void fill_fragment(Sums& sums, float value) {
  for (float& sum : sums.x) sum = value;
}

template <class Use, class Element, class Order>
void load_matrix_sync(fragment<Use, 16, 16, 16, Element, Order>& to, const Element* matrix,
                      unsigned pitch) {
  mygemm::emulation::require_aligned(matrix, 32);
  mygemm::emulation::require_aligned(matrix + pitch, 16);
  constexpr bool kIsA = std::is_same_v<Use, matrix_a>;
  constexpr bool kKMajor = kIsA == std::is_same_v<Order, row_major>;
  const unsigned first = kIsA ? own_row() : own_col();
  for (unsigned i = 0; i < sizeof(to.x) / sizeof(float); ++i) {
    const unsigned line = first + i / 16;
    const unsigned k = i % 16;
    to.x[i] = static_cast<float>(matrix[kKMajor ? line * pitch + k : k * pitch + line]);
  }
}

/// Registers alone are involved, so the sanitizers would only slow it down.
template <class A, class B>
[[gnu::no_sanitize("address", "thread")]] void mma_sync(Sums& to, const A& a, const B& b,
                                                        const Sums& from) {
  for (int col = 0; col < 8; ++col) {
    float sum = from.x[col];
    for (int k = 0; k < 16; ++k) sum += a.x[k] * b.x[col * 16 + k];
    to.x[col] = sum;
  }
}

inline void store_matrix_sync(float* matrix, const Sums& sums, unsigned pitch, layout_t) {
  mygemm::emulation::require_aligned(matrix, 32);
  mygemm::emulation::require_aligned(matrix + pitch, 16);
  for (int col = 0; col < 8; ++col) matrix[own_row() * pitch + own_col() + col] = sums.x[col];
}

}  // namespace nvcuda::wmma
