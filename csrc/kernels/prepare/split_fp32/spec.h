// float32 and complex64 on Tensor Cores: each value is split into terms that they can multiply, and
// the products of the terms that matter are added up.
//
// A complex product is a real one of twice the width and depth. A's rows are read as they lie, real
// and imaginary parts in turn; each column of B becomes the two columns (re, -im) and (im, re).
#pragma once

#include <cstdint>

#include "core/math.h"
#include "core/options.h"
#include "core/problem.h"
#include "kernels/prepare/convert/spec.h"
#include "layout/k_slice.h"
#include "layout/lines.h"
#include "layout/term_planes.h"

namespace mygemm::split_fp32 {

enum class Scheme : std::uint8_t {
  /// Three bfloat16 terms, which hold every bit, and the six largest of their nine products.
  bf16x6,
  /// Two float16 terms of a row that is scaled to fit their range, and three products.
  fp16x3,
  /// One term, which TMA rounds to 11 bits as it loads. The copy is a plain K-major matrix.
  tf32,
};
inline constexpr int kSchemeCount = 3;

MYGEMM_HOST_DEVICE constexpr int terms_of(Scheme scheme) { return 3 - static_cast<int>(scheme); }

/// Terms of opposite signs turn a product that overflows into NaN. So a row with a value that
/// large, an outlier, is noted in a ledger, and its results are computed again on CUDA cores.
MYGEMM_HOST_DEVICE constexpr bool keeps_ledger(Scheme scheme) { return scheme != Scheme::tf32; }

constexpr bool takes(DType dtype) { return dtype == DType::f32 || dtype == DType::c64; }

/// Null if the scheme is at least as accurate as `precision` promises.
constexpr const char* precision_refusal(Scheme scheme, Precision precision) {
  if (precision == Precision::ieee) return "precision \"ieee\" keeps a product on CUDA cores";
  if (scheme == Scheme::fp16x3 && precision != Precision::fp16x3) {
    return "it runs only at precision \"fp16x3\"";
  }
  if (scheme == Scheme::tf32 && precision != Precision::tf32) {
    return "it runs only at precision \"tf32\"";
  }
  return nullptr;
}

/// What becomes of one operand in scratch memory: its terms, then its ledger.
struct Footprint {
  int terms;  ///< The bfloat16 operand of a mixed product is its own only one.
  std::int64_t entries;
  std::int64_t source_extent;  ///< M or N.
  std::int64_t groups;         ///< Of real rows.
  std::int64_t steps;          ///< K is padded with zeros to whole slice units.
  double term_bytes;
  double ledger_bytes;

  /// For an operand whose rows are M or N. Only tf32's strides are more than a formality.
  constexpr Matrix matrix(DType source) const {
    const std::int64_t pitch = steps * layout::TermPlanes::kDepth;
    // Unsigned, since a plan that is yet to be refused may ask for more than 63 bits can count.
    const auto entry = static_cast<std::uint64_t>(groups * layout::TermPlanes::kGroupRows) * pitch;
    return {is_complex(source) ? DType::f32 : source,
            {entries == 1 ? 0 : static_cast<std::int64_t>(entry), pitch, 1}};
  }
};

constexpr int parts_of(const Problem& problem) { return is_complex(problem.dtype()) ? 2 : 1; }

constexpr Footprint footprint(Scheme scheme, const layout::Lines& lines, std::int64_t real_rows,
                              std::int64_t real_k) {
  using Planes = layout::TermPlanes;
  Footprint result{lines.element_bytes == 2 ? 1 : terms_of(scheme),
                   lines.entries,
                   lines.extent(),
                   ceil_div(real_rows, Planes::kGroupRows),
                   round_up(real_k, layout::kSliceUnit) / Planes::kDepth,
                   0,
                   0};
  const auto entries = static_cast<double>(result.entries);
  result.term_bytes = entries * static_cast<double>(result.groups * result.steps) *
                      Planes{scheme == Scheme::tf32 ? 2 : result.terms}.group_bytes();
  if (keeps_ledger(scheme)) {
    result.ledger_bytes = 4 * (1 + entries * static_cast<double>(1 + 2 * result.source_extent));
  }
  return result;
}

constexpr Footprint footprint_of_a(Scheme scheme, const Problem& problem) {
  return footprint(scheme, layout::lines_of_a(problem), problem.m, problem.k * parts_of(problem));
}

constexpr Footprint footprint_of_b(Scheme scheme, const Problem& problem) {
  return footprint(scheme, layout::lines_of_b(problem), problem.n * parts_of(problem),
                   problem.k * parts_of(problem));
}

/// The product that the Tensor Cores compute. An operand that is not split stays where it is.
constexpr Problem product_of(Scheme scheme, const Problem& problem, bool splits_a, bool splits_b) {
  Problem product = is_complex(problem.dtype()) ? conversion::as_real(problem) : problem;
  if (splits_a) product.a = footprint_of_a(scheme, problem).matrix(problem.a.dtype);
  if (splits_b) product.b = footprint_of_b(scheme, problem).matrix(problem.b.dtype).transposed();
  return product;
}

}  // namespace mygemm::split_fp32
