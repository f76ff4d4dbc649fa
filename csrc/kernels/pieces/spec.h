// float32 and complex64 on Tensor Cores: each value is cut into pieces that they can multiply, and
// the products of the pieces that matter are added up.
//
// A complex product is a real one of twice the width and depth. A's rows are read as they lie, real
// and imaginary parts in turn; each column of B becomes the two lines (re, -im) and (im, re).
#pragma once

#include <cstdint>
#include <iterator>
#include <string_view>

#include "core/device.h"
#include "core/math.h"
#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"
#include "kernels/wgmma/spec.h"
#include "layout/k_slice.h"
#include "layout/lines.h"
#include "layout/piece_planes.h"

namespace mygemm::pieces {

enum class Scheme : std::uint8_t {
  /// Three bfloat16 pieces, which hold every bit, and the six largest of their nine products.
  bf16x6,
  /// Two float16 pieces of a line that is scaled to fit their range, and three products.
  fp16x3,
  /// One piece, rounded to 11 bits.
  tf32,
};
inline constexpr int kSchemeCount = 3;

MYGEMM_HOST_DEVICE constexpr layout::PiecePlanes planes_of(Scheme scheme) {
  if (scheme == Scheme::tf32) return {1, 4};
  return {scheme == Scheme::bf16x6 ? 3 : 2, 2};
}

/// The operand of a mixed product that is bfloat16 already, and so its own only piece.
enum class Narrow : std::uint8_t { neither, a, b };
inline constexpr layout::PiecePlanes kNarrowPlanes{1, 2};

constexpr Narrow narrow_of(const Problem& problem) {
  if (problem.a.dtype == problem.b.dtype) return Narrow::neither;
  return problem.a.dtype == DType::bf16 ? Narrow::a : Narrow::b;
}

/// Pieces of opposite signs turn an infinity, or a product that overflows, into NaN. So a line with
/// such an odd value is noted in a ledger, and its results are computed again on CUDA cores.
MYGEMM_HOST_DEVICE constexpr bool keeps_ledger(Scheme scheme) { return scheme != Scheme::tf32; }

struct Variant {
  std::string_view name;
  Scheme scheme;
  int tile_n;
  int stages;
  Narrow narrow = Narrow::neither;

  static constexpr int tile_m = 128;

  constexpr layout::PiecePlanes planes_a() const {
    return narrow == Narrow::a ? kNarrowPlanes : planes_of(scheme);
  }
  constexpr layout::PiecePlanes planes_b() const {
    return narrow == Narrow::b ? kNarrowPlanes : planes_of(scheme);
  }

  /// Piece i of A meets piece j of B if i + j is less than the scheme's number of pieces.
  constexpr int products() const {
    const int pieces = planes_of(scheme).pieces;
    return narrow == Narrow::neither ? pieces * (pieces + 1) / 2 : pieces;
  }

  /// For the functions that divide a problem into jobs.
  constexpr wgmma::Variant as_wgmma() const {
    return {name, tile_m, tile_n, wgmma::Style::cooperative, 2, stages, 1};
  }

  constexpr int shared_bytes() const {
    return stages * (planes_a().bytes(tile_m) + planes_b().bytes(tile_n)) + wgmma::kBarrierBytes;
  }
};

// clang-format off
inline constexpr Variant kVariants[] = {
    // name                  scheme       tile_n  stages
    {"wgmma_128x192_bf16x6", Scheme::bf16x6, 192,  3},
    {"wgmma_128x160_bf16x6", Scheme::bf16x6, 160,  4},
    {"wgmma_128x128_bf16x6", Scheme::bf16x6, 128,  4},
    {"wgmma_128x64_bf16x6",  Scheme::bf16x6,  64,  6},
    {"wgmma_128x128_fp16x3", Scheme::fp16x3, 128,  7},
    {"wgmma_128x256_tf32",   Scheme::tf32,   256,  4},
    {"wgmma_128x128_tf32",   Scheme::tf32,   128,  7},
    {"wgmma_128x64_tf32",    Scheme::tf32,    64,  9},
    {"wgmma_128x192_bf16_a", Scheme::bf16x6, 192,  5, Narrow::a},
    {"wgmma_128x128_bf16_a", Scheme::bf16x6, 128,  7, Narrow::a},
    {"wgmma_128x192_bf16_b", Scheme::bf16x6, 192,  6, Narrow::b},
    {"wgmma_128x128_bf16_b", Scheme::bf16x6, 128,  7, Narrow::b},
};
// clang-format on
inline constexpr int kVariantCount = static_cast<int>(std::size(kVariants));

constexpr bool takes(DType dtype) { return dtype == DType::f32 || dtype == DType::c64; }

/// The sizes of the real product that the Tensor Cores compute. Its matrices mean nothing.
constexpr Problem real_sizes(Problem problem) {
  if (is_complex(problem.dtype())) {
    problem.n *= 2;
    problem.k *= 2;
  }
  return problem;
}

/// What becomes of one operand in scratch memory: its planes, then its ledger.
struct Footprint {
  bool in_place;  ///< The copy engine reads and rounds the operand itself, so it takes none.
  layout::PiecePlanes planes;
  std::int64_t entries;
  std::int64_t source_lines;  ///< M or N.
  std::int64_t groups;        ///< Of real lines.
  std::int64_t steps;         ///< K is padded with zeros to whole slice units.
  double plane_bytes;
  double ledger_bytes;
};

namespace detail {

constexpr Footprint footprint(Scheme scheme, const layout::Lines& lines, const Problem& problem,
                              std::int64_t real_lines) {
  using Planes = layout::PiecePlanes;
  Footprint result{};
  result.in_place = scheme == Scheme::tf32 && problem.dtype() == DType::f32 &&
                    lines.major == layout::Major::k && wgmma::can_load(lines);
  result.planes = lines.element_bytes == 2 ? kNarrowPlanes : planes_of(scheme);
  result.entries = lines.entries;
  result.source_lines = lines.extent();
  result.groups = ceil_div(real_lines, Planes::kGroupLines);
  result.steps = round_up(real_sizes(problem).k, layout::kSliceUnit) / Planes::kDepth;
  if (result.in_place) return result;
  const auto entries = static_cast<double>(result.entries);
  result.plane_bytes =
      entries * static_cast<double>(result.groups * result.steps) * result.planes.group_bytes();
  if (keeps_ledger(scheme)) {
    result.ledger_bytes = 4 * (1 + entries * static_cast<double>(1 + 2 * result.source_lines));
  }
  return result;
}

}  // namespace detail

constexpr Footprint footprint_of_a(Scheme scheme, const Problem& problem) {
  return detail::footprint(scheme, layout::lines_of_a(problem), problem, problem.m);
}

constexpr Footprint footprint_of_b(Scheme scheme, const Problem& problem) {
  return detail::footprint(scheme, layout::lines_of_b(problem), problem, real_sizes(problem).n);
}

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

/// Null if the schedule can run the problem.
constexpr const char* refusal(const Problem& problem, const Schedule& schedule,
                              const Device& device) {
  if (device.capability != 90) return "it needs a GPU of compute capability 9.0";
  if (!device.has_wgmma) return "this library was built without sm_90a code";
  const Variant& variant = kVariants[schedule.variant];
  if (variant.narrow == Narrow::neither) {
    if (!takes(problem.a.dtype) || !takes(problem.b.dtype)) {
      return "it multiplies float32 and complex64 only";
    }
  } else if (variant.narrow != narrow_of(problem)) {
    return variant.narrow == Narrow::a ? "it multiplies bfloat16 by float32 only"
                                       : "it multiplies float32 by bfloat16 only";
  }
  if (problem.activation != Activation::none) return "it applies no activation";
  if (problem.k == 0) return "there is nothing to cut into pieces when K = 0";
  if (problem.n > 1 && problem.d.strides.col != 1) return "it stores row-major results only";
  if (schedule.reduces_in_cluster()) {
    return "this variant cannot split K within a cluster";
  }
  // Coordinates are 32-bit, and a cluster's last tile may start past the edge.
  const Problem real = real_sizes(problem);
  if (larger(real.m, larger(real.n, real.k)) > kMaxExtent - 1024) {
    return "a size is too close to 2^31 for the kernel's coordinates";
  }
  return wgmma::schedule_refusal(variant.as_wgmma(), real, schedule, device);
}

}  // namespace mygemm::pieces
