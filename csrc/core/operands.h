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
  const float* scale_a = nullptr;  ///< Of a scaled or quantised product, in device memory.
  const float* scale_b = nullptr;
  /// Of a gated product, the bytes from B to Up. As a distance, it holds for any part of B too.
  std::int64_t to_up = 0;
  /// Of a grouped product: where each group ends. They are neighbours in device memory.
  const std::int32_t* offsets = nullptr;
  const std::int32_t* gather = nullptr;  ///< Likewise. Every one must lie within A.
  /// Contiguous and aligned: M x N, or M x 2N with the gate's columns first.
  void* factors = nullptr;
  const void* forward_factors = nullptr;  ///< Likewise, as a gated product has kept them.
  const float* row_values = nullptr;      ///< Of an exponential or a grouped backward product.
  const std::int64_t* targets = nullptr;  ///< A column for each row.
  float* patch_values = nullptr;          ///< Values x patches x M.
  /// Of block scales: between groups, between lines or squares of them, and along K. Of vectors,
  /// only the first counts.
  Strides scale_strides_a{};
  Strides scale_strides_b{};
  float* scale_d = nullptr;  ///< Of an 8-bit D: blocks x M.

  /// The operands of Problem::transposed().
  constexpr Operands transposed() const {
    Operands result = *this;
    result.a = b;
    result.b = a;
    result.scale_a = scale_b;
    result.scale_b = scale_a;
    result.scale_strides_a = scale_strides_b;
    result.scale_strides_b = scale_strides_a;
    return result;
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
