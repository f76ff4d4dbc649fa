// float32 and complex64 on Tensor Cores: each value is cut into terms that they can multiply, and
// the products of the terms that matter are added up.
//
// A complex product is a real one of twice the width and depth. A's rows are read as they lie, real
// and imaginary parts in turn; each column of B becomes the two lines (re, -im) and (im, re).
//
// 8-bit operands are their own only term. Like tf32, wgmma reads them along K alone.
#pragma once

#include <cstdint>
#include <iterator>
#include <string_view>

#include "core/device.h"
#include "core/math.h"
#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"
#include "kernels/hopper/spec.h"
#include "kernels/prepare/convert/spec.h"
#include "layout/k_slice.h"
#include "layout/lines.h"
#include "layout/term_planes.h"

namespace mygemm::split_fp32 {

enum class Scheme : std::uint8_t {
  /// Three bfloat16 terms, which hold every bit, and the six largest of their nine products.
  bf16x6,
  /// Two float16 terms of a line that is scaled to fit their range, and three products.
  fp16x3,
  /// One term, rounded to 11 bits.
  tf32,
  int8,  ///< Signed or not.
  fp8,
};
/// The first so many are for float32 and complex64.
inline constexpr int kCuttingSchemes = 3;

MYGEMM_HOST_DEVICE constexpr bool is_8_bit(Scheme scheme) { return scheme >= Scheme::int8; }

/// Four 8-bit values lie as one of tf32 does.
MYGEMM_HOST_DEVICE constexpr layout::TermPlanes planes_of(Scheme scheme) {
  if (scheme >= Scheme::tf32) return {1, 4};
  return {scheme == Scheme::bf16x6 ? 3 : 2, 2};
}

/// The operand of a mixed product that is bfloat16 already, and so its own only term.
enum class Narrow : std::uint8_t { neither, a, b };
inline constexpr layout::TermPlanes kNarrowPlanes{1, 2};

constexpr Narrow narrow_of(const Problem& problem) {
  if (!problem.is_mixed()) return Narrow::neither;
  return problem.a.dtype == DType::bf16 ? Narrow::a : Narrow::b;
}

/// Terms of opposite signs turn an infinity, or a product that overflows, into NaN. So a line with
/// such an odd value is noted in a ledger, and its results are computed again on CUDA cores.
MYGEMM_HOST_DEVICE constexpr bool keeps_ledger(Scheme scheme) { return scheme < Scheme::tf32; }

struct Variant {
  std::string_view name;
  Scheme scheme;
  int tile_m;
  int tile_n;
  int stages;
  Narrow narrow = Narrow::neither;

  MYGEMM_HOST_DEVICE constexpr int consumers() const { return tile_m / hopper::kInstructionRows; }
  /// Two leave room for the next kernel to start, and to prefetch, while this one runs.
  constexpr int blocks_per_sm() const { return consumers() == 1 ? 2 : 1; }
  /// A job counts the K of real_sizes in steps of hopper::kTileK.
  constexpr int stages_per_step() const {
    return is_8_bit(scheme) ? 1 : hopper::kTileK / layout::TermPlanes::kDepth;
  }
  /// Whether 16-bit results can pass through shared memory.
  MYGEMM_HOST_DEVICE constexpr bool has_staging() const {
    return is_8_bit(scheme) && tile_n >= hopper::kStoreColumns;
  }

  constexpr layout::TermPlanes planes_a() const {
    return narrow == Narrow::a ? kNarrowPlanes : planes_of(scheme);
  }
  constexpr layout::TermPlanes planes_b() const {
    return narrow == Narrow::b ? kNarrowPlanes : planes_of(scheme);
  }

  /// Term i of A meets term j of B if i + j is less than the scheme's number of terms.
  constexpr int products() const {
    const int terms = planes_of(scheme).terms;
    return narrow == Narrow::neither ? terms * (terms + 1) / 2 : terms;
  }

  /// For the functions that divide a problem into jobs.
  constexpr hopper::Variant as_wgmma() const {
    return {name, tile_m, tile_n, hopper::Style::cooperative, consumers(), stages, blocks_per_sm()};
  }

  constexpr int shared_bytes() const {
    return stages * (planes_a().bytes(tile_m) + planes_b().bytes(tile_n)) + hopper::kBarrierBytes +
           (has_staging() ? 4 * consumers() * hopper::kStagingBytes : 0);
  }
};

// clang-format off
inline constexpr Variant kVariants[] = {
    // name                  scheme            tile   stages
    {"wgmma_128x192_bf16x6", Scheme::bf16x6, 128, 192,  3},
    {"wgmma_128x160_bf16x6", Scheme::bf16x6, 128, 160,  4},
    {"wgmma_128x128_bf16x6", Scheme::bf16x6, 128, 128,  4},
    {"wgmma_128x64_bf16x6",  Scheme::bf16x6, 128,  64,  6},
    {"wgmma_128x128_fp16x3", Scheme::fp16x3, 128, 128,  7},
    {"wgmma_128x256_tf32",   Scheme::tf32,   128, 256,  4},
    {"wgmma_128x128_tf32",   Scheme::tf32,   128, 128,  7},
    {"wgmma_128x64_tf32",    Scheme::tf32,   128,  64,  9},
    {"wgmma_128x192_bf16_a", Scheme::bf16x6, 128, 192,  5, Narrow::a},
    {"wgmma_128x128_bf16_a", Scheme::bf16x6, 128, 128,  7, Narrow::a},
    {"wgmma_128x192_bf16_b", Scheme::bf16x6, 128, 192,  6, Narrow::b},
    {"wgmma_128x128_bf16_b", Scheme::bf16x6, 128, 128,  7, Narrow::b},
    {"wgmma_128x256_int8",   Scheme::int8,   128, 256,  4},
    {"wgmma_128x128_int8",   Scheme::int8,   128, 128,  6},
    {"wgmma_64x64_int8",     Scheme::int8,    64,  64,  6},
    {"wgmma_64x32_int8",     Scheme::int8,    64,  32,  9},
    {"wgmma_128x256_fp8",    Scheme::fp8,    128, 256,  4},
    {"wgmma_128x128_fp8",    Scheme::fp8,    128, 128,  6},
    {"wgmma_64x64_fp8",      Scheme::fp8,     64,  64,  6},
    {"wgmma_64x32_fp8",      Scheme::fp8,     64,  32,  9},
};
// clang-format on
inline constexpr int kVariantCount = static_cast<int>(std::size(kVariants));

constexpr bool takes(DType dtype) { return dtype == DType::f32 || dtype == DType::c64; }

/// Whether this kernel, and not the 16-bit one, is "wgmma" for a dtype.
constexpr bool answers_for(DType dtype) {
  return takes(dtype) || is_integer(dtype) || is_8_bit_float(dtype);
}

/// The sizes of the real product that the Tensor Cores compute, with 8-bit values counted in pairs.
/// Its matrices mean nothing.
constexpr Problem real_sizes(Problem problem) {
  if (is_complex(problem.dtype())) {
    problem.n *= 2;
    problem.k *= 2;
  }
  if (size_of(problem.dtype()) == 1) problem.k = ceil_div(problem.k, 2);
  return problem;
}

/// What becomes of one operand in scratch memory: its planes, then its ledger.
struct Footprint {
  bool in_place;  ///< TMA reads and rounds the operand itself, so it takes none.
  layout::TermPlanes planes;
  std::int64_t entries;
  std::int64_t source_extent;  ///< M or N.
  std::int64_t groups;         ///< Of real lines.
  std::int64_t steps;          ///< K is padded with zeros to whole slice units.
  double plane_bytes;
  double ledger_bytes;
};

namespace detail {

constexpr Footprint footprint(Scheme scheme, const layout::Lines& lines, const Problem& problem,
                              std::int64_t real_lines, bool may_be_fed) {
  using Planes = layout::TermPlanes;
  Footprint result{};
  result.in_place = scheme == Scheme::tf32 && problem.dtype() == DType::f32 &&
                    (lines.major == layout::Major::k || may_be_fed) && hopper::can_load(lines);
  result.planes = lines.element_bytes == 2 ? kNarrowPlanes : planes_of(scheme);
  result.entries = lines.entries;
  result.source_extent = lines.extent();
  result.groups = ceil_div(real_lines, Planes::kGroupRows);
  result.steps = round_up(real_sizes(problem).k, layout::kSliceUnit) / Planes::kDepth;
  if (result.in_place) return result;
  const auto entries = static_cast<double>(result.entries);
  result.plane_bytes =
      entries * static_cast<double>(result.groups * result.steps) * result.planes.group_bytes();
  if (keeps_ledger(scheme)) {
    result.ledger_bytes = 4 * (1 + entries * static_cast<double>(1 + 2 * result.source_extent));
  }
  return result;
}

}  // namespace detail

/// wgmma can take A from registers, so a tf32 A is read in place whichever way it runs.
constexpr Footprint footprint_of_a(Scheme scheme, const Problem& problem) {
  return detail::footprint(scheme, layout::lines_of_a(problem), problem, problem.m,
                           /*may_be_fed=*/true);
}

constexpr Footprint footprint_of_b(Scheme scheme, const Problem& problem) {
  return detail::footprint(scheme, layout::lines_of_b(problem), problem, real_sizes(problem).n,
                           /*may_be_fed=*/false);
}

/// Null if the scheme is at least as accurate as `precision` promises.
constexpr const char* precision_refusal(Scheme scheme, Precision precision) {
  if (is_8_bit(scheme)) return nullptr;
  if (precision == Precision::ieee) return "precision \"ieee\" keeps a product on CUDA cores";
  if (scheme == Scheme::fp16x3 && precision != Precision::fp16x3) {
    return "it runs only at precision \"fp16x3\"";
  }
  if (scheme == Scheme::tf32 && precision != Precision::tf32) {
    return "it runs only at precision \"tf32\"";
  }
  return nullptr;
}

constexpr bool is_row_major(const Problem& problem) {
  return problem.n == 1 || problem.d.strides.col == 1;
}

constexpr const char* dtype_refusal(const Variant& variant, const Problem& problem) {
  const DType dtype = problem.dtype();
  if (variant.scheme == Scheme::int8) {
    return is_integer(dtype) ? nullptr : "it multiplies integers only";
  }
  if (variant.scheme == Scheme::fp8) {
    return is_8_bit_float(dtype) ? nullptr : "it multiplies 8-bit floats only";
  }
  if (variant.narrow == Narrow::neither) {
    return takes(dtype) && takes(problem.b.dtype) ? nullptr
                                                  : "it multiplies float32 and complex64 only";
  }
  if (variant.narrow == narrow_of(problem)) return nullptr;
  return variant.narrow == Narrow::a ? "it multiplies bfloat16 by float32 only"
                                     : "it multiplies float32 by bfloat16 only";
}

constexpr const char* layout_refusal(Scheme scheme, const Problem& problem) {
  const layout::Lines a = layout::lines_of_a(problem);
  if (is_8_bit(scheme)) {
    for (const layout::Lines& lines : {a, layout::lines_of_b(problem)}) {
      if (lines.major != layout::Major::k || !hopper::can_load(lines)) {
        return "8-bit operands must run along K, with addresses and strides in multiples of 16";
      }
    }
  }
  if (is_row_major(problem)) return nullptr;
  // A thread's two rows of an A that is fed from registers are neighbours.
  const Strides& d = problem.d.strides;
  const bool is_fed = a.major == layout::Major::mn && footprint_of_a(scheme, problem).in_place;
  const bool in_pairs = problem.d.aligned && d.row == 1 && (problem.m | d.col | d.batch) % 2 == 0;
  return is_fed && in_pairs ? nullptr : "it stores row-major results only";
}

/// Null if the schedule can run the problem.
constexpr const char* refusal(const Problem& problem, const Schedule& schedule,
                              const Device& device) {
  if (device.capability != 90) return "it needs a GPU of compute capability 9.0";
  if (!device.has_wgmma) return "this library was built without sm_90a code";
  const Variant& variant = kVariants[schedule.variant];
  if (const char* reason = dtype_refusal(variant, problem)) return reason;
  if (problem.k == 0) return "there is nothing to load when K = 0";
  if (const char* reason = layout_refusal(variant.scheme, problem)) return reason;
  if (schedule.reduces_in_cluster()) return "this variant cannot split K within a cluster";
  // Coordinates are 32-bit, and a cluster's last tile may start past the edge.
  const Problem real = real_sizes(problem);
  if (larger(larger(real.m, real.n), larger(real.k, problem.k)) > kMaxTiledExtent) {
    return "a size is too close to 2^31 for the kernel's coordinates";
  }
  if (schedule.splits > layout::max_splits(real.k)) return "K is too short for so many slices";
  return hopper::schedule_refusal(variant.as_wgmma(), real, schedule, device);
}

/// The epilogue of 8-bit operands stores int32 sums, and scaled results with at most a bias.
constexpr bool finishes(const Problem& problem) {
  if (problem.scaled()) {
    const bool has_matrix_c = problem.has_c && problem.m > 1 && problem.c.strides.row != 0;
    return !has_matrix_c && problem.d.strides.row <= kMaxExtent;
  }
  return !is_integer(problem.dtype()) || (!problem.has_c && problem.d.dtype == DType::i32);
}

}  // namespace mygemm::split_fp32
