// Products with at most four rows, which only stream B through CUDA cores. Every dtype, any
// strides. It can split K through scratch. Few columns become few rows by transposing.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/device.h"
#include "core/math.h"
#include "core/problem.h"
#include "layout/lines.h"

namespace mygemm::gemv {

inline constexpr int kThreads = 256;
inline constexpr int kMaxRows = 4;
/// The columns that a team of the dot form sums side by side, reusing each load of A.
inline constexpr int kTeamColumns = 4;

/// `lanes` threads read one line of B side by side. For Major::k they are a team that shares dot
/// products; for Major::mn they are the width of the block's strip of columns.
struct Variant {
  std::string_view name;
  layout::Major major;  ///< Of the B that it reads.
  int lanes;
  /// It takes a B that lies either way, and sums in one order whatever the strides and the
  /// alignment are. Without vectors that is slower, so only batch invariance wants it.
  bool ordered = false;
};

// clang-format off
inline constexpr Variant kVariants[] = {
    {"gemv_dot_32",          layout::Major::k,   32},
    {"gemv_dot_64",          layout::Major::k,   64},
    {"gemv_dot_128",         layout::Major::k,  128},
    {"gemv_dot_256",         layout::Major::k,  256},
    {"gemv_dot_32_ordered",  layout::Major::k,   32, true},
    {"gemv_dot_256_ordered", layout::Major::k,  256, true},
    {"gemv_axpy_4",          layout::Major::mn,   4},
    {"gemv_axpy_8",          layout::Major::mn,   8},
    {"gemv_axpy_32",         layout::Major::mn,  32},
};
// clang-format on
inline constexpr int kOrderedByWarp = 4;
inline constexpr int kOrderedByBlock = 5;
static_assert(kVariants[kOrderedByWarp].ordered && kVariants[kOrderedByBlock].ordered);

/// Whether the form that reads lines along `major` finds this operand's in aligned vectors.
constexpr bool in_vectors(const layout::Lines& lines, layout::Major major) {
  return lines.major == major && lines.vectorizable();
}

/// Elements in one load. Sixteen one-byte columns would need too many sums.
constexpr int load_width(int element_bytes) { return smaller(kVectorBytes / element_bytes, 8); }

constexpr int block_columns(const Variant& variant, DType dtype) {
  return variant.major == layout::Major::k ? kThreads / variant.lanes * kTeamColumns
                                           : variant.lanes * load_width(size_of(dtype));
}

constexpr const char* refusal(const Variant& variant, const Problem& problem,
                              const Device& /*device*/) {
  if (problem.m > kMaxRows) return "M or N must be at most 4";
  if (problem.k == 0) return "K must not be 0";
  if (layout::lines_of_b(problem).major != variant.major && !variant.ordered) {
    return "the matrix lies the other way in memory";
  }
  if (problem.batch * ceil_div(problem.n, block_columns(variant, problem.dtype())) > kMaxExtent) {
    return "it would need more blocks than a grid holds";
  }
  return nullptr;
}

}  // namespace mygemm::gemv
