// What a call adds to its Problem: addresses and scale factors.
#pragma once

#include <cstdint>

#include "core/problem.h"

namespace mygemm {

/// Integer products read `integer`; all others read `real` and `imag`.
struct Scalar {
  double real = 0;
  double imag = 0;
  std::int64_t integer = 0;
};

inline constexpr Scalar kZero{0, 0, 0};
inline constexpr Scalar kOne{1, 0, 1};

struct Operands {
  const void* a = nullptr;
  const void* b = nullptr;
  const void* c = nullptr;
  void* d = nullptr;
  Scalar alpha = kOne;
  Scalar beta = kZero;
  const float* scale_a = nullptr;  ///< Of a scaled product, in device memory.
  const float* scale_b = nullptr;
  /// Of a gated product, the bytes from B to Up. As a distance, it holds for any part of B too.
  std::int64_t to_up = 0;
  /// Of a grouped product: where each group ends. They are neighbours in device memory.
  const std::int32_t* offsets = nullptr;
  const std::int32_t* gather = nullptr;  ///< Likewise. Every one must lie within A.
  void* factors = nullptr;  ///< Contiguous and aligned, M x 2N: the gate's columns, then up's.

  /// The operands of Problem::transposed().
  constexpr Operands transposed() const {
    return {b, a, c, d, alpha, beta, scale_b, scale_a, to_up, offsets, gather, factors};
  }
};

/// The address `bytes` further on, which may lie in another allocation.
template <class Void>
Void* moved(Void* address, std::int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<Void*>(reinterpret_cast<std::intptr_t>(address) + bytes);
}

/// The value of Matrix::aligned for a matrix that starts at `address`.
inline bool is_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % kVectorBytes == 0;
}

}  // namespace mygemm
