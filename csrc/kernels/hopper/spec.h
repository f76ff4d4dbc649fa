// What the Hopper kernel can run, what its tail is, and which way its results take to D.
#pragma once

#include <cstdint>

#include "core/device.h"
#include "core/math.h"
#include "core/plan.h"
#include "core/problem.h"
#include "kernels/hopper/scheduler.h"
#include "kernels/hopper/variants.h"
#include "layout/lines.h"

namespace mygemm::hopper {

/// TMA takes strides below 2^40 bytes; a skewed operand's is eight pitches.
inline constexpr std::int64_t kMaxStride = std::int64_t{1} << 36;

constexpr bool can_load(const layout::Lines& lines) {
  return lines.vectorizable() && lines.pitch < kMaxStride && lines.entry_stride < kMaxStride;
}

/// Every phase must hold a line, and be misaligned alike in every entry.
constexpr bool can_realign(const layout::Lines& lines) {
  return lines.dense() && lines.count >= layout::SkewedTile::kPhases &&
         lines.entry_stride % lines.vector_elements() == 0 && lines.pitch < kMaxStride &&
         lines.entry_stride < kMaxStride;
}

/// Whether the variant can multiply an operand that TMA loads where it lies.
constexpr bool reads_in_place(const Variant& variant, const layout::Lines& lines, bool is_a) {
  const bool transposes = is_a ? variant.math == Math::half || variant.feeds_a()
                               : variant.math == Math::half && variant.form != Form::gated;
  return !variant.has_terms() && can_load(lines) && (transposes || lines.major == layout::Major::k);
}

constexpr bool takes_groups(const Variant& variant, DType dtype) {
  return variant.is_grouped() && (is_16_bit_float(dtype) || is_8_bit_float(dtype));
}

constexpr bool is_fed(const Variant& variant, const Problem& problem) {
  return variant.feeds_a() && layout::lines_of_a(problem).major == layout::Major::mn;
}

/// The way that results take from registers to D.
enum class Route : std::uint8_t {
  tma_rows,        ///< 16-bit rows, all aligned: staged by the warp, stored by TMA.
  copied_rows,     ///< 16-bit rows at any address: staged and stored by the warp.
  tma_columns,     ///< 16-bit columns, all aligned: staged by the warpgroup, stored by TMA.
  copied_columns,  ///< 16-bit columns at any address: staged by the warpgroup, stored by its warps.
  word_rows,       ///< 4-byte rows at any address: straight from registers.
  column_pairs,    ///< 4-byte columns, where a thread's two rows are neighbours.
  scatter,         ///< Anything, an element at a time.
};

constexpr bool is_staged(Route route) { return route <= Route::copied_columns; }

constexpr Route route_of(const Variant& variant, const Problem& problem) {
  const Strides& strides = problem.d.strides;
  if (size_of(problem.d.dtype) == 4) {
    if (problem.n == 1 || strides.col == 1) return Route::word_rows;
    const bool in_pairs =
        problem.d.aligned && strides.row == 1 && (problem.m | strides.col | strides.batch) % 2 == 0;
    return in_pairs && is_fed(variant, problem) ? Route::column_pairs : Route::scatter;
  }
  const layout::Lines d = layout::lines_of_output(problem.d, problem);
  if (variant.staging_bytes() == 0 || !d.dense() || d.pitch > kMaxExtent) return Route::scatter;
  // A weight's rows are D's columns, unless there is only one.
  if (variant.decodes() && d.major == layout::Major::k) return Route::scatter;
  const bool cuts_lines = problem.cut == (d.major == layout::Major::mn ? Cut::m : Cut::n);
  const bool ends_whole =
      d.length % d.vector_elements() == 0 || problem.epilogue == EpilogueKind::exponential;
  if (can_load(d) && ends_whole && !cuts_lines) {
    return d.major == layout::Major::k ? Route::tma_rows : Route::tma_columns;
  }
  if (variant.form == Form::triangle) return Route::scatter;
  return d.major == layout::Major::k ? Route::copied_rows : Route::copied_columns;
}

/// The one form that can run a problem with extras.
constexpr Form form_for_extras(const Problem& problem) {
  if (problem.epilogue == EpilogueKind::linear) return Form::activated;
  if (problem.gated()) return Form::gated;
  return problem.epilogue == EpilogueKind::exponential ? Form::exponential : Form::gate_backward;
}

/// Null if the variant is one for such dtypes and such a structure.
constexpr const char* kind_refusal(const Variant& variant, const Problem& problem) {
  const DType dtype = problem.compute_dtype();
  if (variant.is_grouped() != problem.grouped()) {
    return problem.grouped() ? "it takes no grouped product" : "it computes grouped products only";
  }
  if ((variant.grouping == Grouping::gather) != problem.gathers_a) {
    return problem.gathers_a ? "it does not gather" : "it computes gathered products only";
  }
  if (problem.has_extras() ? variant.form != form_for_extras(problem) : variant.is_fused()) {
    return problem.has_extras() ? "it has another epilogue"
                                : "it serves a fused training step only";
  }
  if (variant.form == Form::gated && !problem.gated()) return "it computes gated products only";
  if (variant.form == Form::triangle &&
      (problem.structure == Structure::dense || is_complex(dtype))) {
    return "it computes real symmetric products only";
  }
  if (variant.weight_bits() != problem.weight_bits()) {
    return problem.quantized() ? "it does not decode such weights"
                               : "it takes quantised weights only";
  }
  if (variant.has_block_scales() != problem.has_block_scales()) {
    return problem.has_block_scales() ? "it applies no block scales" : "it needs block scales";
  }
  switch (variant.math) {
    case Math::w4:
    case Math::w8:
    case Math::half:
      return is_16_bit_float(dtype) ? nullptr : "it multiplies float16 and bfloat16 only";
    case Math::int8:
      return is_integer(dtype) ? nullptr : "it multiplies integers only";
    case Math::fp8_squares:
      return problem.scale_b == Scale::square_blocks ? nullptr : "B's blocks must be 128 x 128";
    case Math::fp8_lines:
    case Math::fp8:
      return is_8_bit_float(dtype) ? nullptr : "it multiplies 8-bit floats only";
    case Math::bf16_a:
      return problem.is_mixed() && problem.a.dtype == DType::bf16
                 ? nullptr
                 : "it multiplies bfloat16 by float32 only";
    case Math::bf16_b:
      return problem.is_mixed() && problem.b.dtype == DType::bf16
                 ? nullptr
                 : "it multiplies float32 by bfloat16 only";
    default:
      return split_fp32::takes(dtype) && !problem.is_mixed()
                 ? nullptr
                 : "it multiplies float32 and complex64 only";
  }
}

/// Whether the variant has the problem's epilogue.
constexpr bool finishes(const Variant& variant, const Problem& problem) {
  if (problem.gated()) return variant.form == Form::gated;
  if (is_complex(problem.dtype())) return conversion::finishes_as_real(problem);
  return !is_integer(problem.dtype()) || problem.scaled() ||
         (problem.d.dtype == DType::i32 && (!problem.has_c || problem.c.dtype == DType::i32));
}

constexpr const char* operand_refusal(const Variant& variant, const Problem& problem) {
  if (variant.has_terms()) return nullptr;
  if (variant.decodes() && !problem.a.is_quantized()) return "the weight must be A";
  if (variant.decodes() &&
      (problem.activation != Activation::none || (problem.has_c && problem.c.strides.col != 0)))
    return "a quantised product has at most a bias";
  const layout::Lines a = layout::lines_of_a(problem);
  const layout::Lines b = layout::lines_of_b(problem);
  const bool realigns = variant.style == Style::realigning;
  if (realigns && can_load(a)) return "neither operand needs realigning";
  if (realigns && !can_realign(a))
    return "it needs eight dense lines of A and an aligned batch stride";
  if (!realigns && !can_load(a)) return "A's address or strides are not multiples of 16 bytes";
  if (!can_load(b)) return "B's address or strides are not multiples of 16 bytes";
  if (!realigns && !reads_in_place(variant, a, true)) return "A must be K-major";
  return reads_in_place(variant, b, false) ? nullptr : "B must be K-major";
}

/// Unlike Lines::pitch, it holds for a single line too, whose index may be any.
constexpr std::int64_t gathered_pitch(const Problem& problem) {
  return problem.cut == Cut::m ? problem.a.strides.row : problem.a.strides.col;
}

/// TMA can start and stop at any line, but along one only at multiples of 16 bytes.
constexpr bool cuts_between_lines(const Problem& problem) {
  const bool a_is_k_major = layout::lines_of_a(problem).major == layout::Major::k;
  if (problem.cut == Cut::m) return a_is_k_major;
  if (problem.cut == Cut::n) return layout::lines_of_b(problem).major == layout::Major::k;
  return !a_is_k_major && layout::lines_of_b(problem).major == layout::Major::mn;
}

constexpr const char* group_refusal(const Variant& variant, const Problem& problem) {
  if (!variant.is_fp8() && !cuts_between_lines(problem)) {
    return "the axis that is cut must not be the one along which an operand's memory runs";
  }
  const layout::Lines a = layout::lines_of_a(problem);
  const layout::Lines b = layout::lines_of_b(problem);
  const std::int64_t pitch = problem.gathers_a ? gathered_pitch(problem) : a.pitch;
  const std::int64_t d_pitch = layout::lines_of_output(problem.d, problem).pitch;
  if (larger(larger(pitch, b.pitch), larger(d_pitch, problem.cut_extent())) >=
      layout::kRaggedLines) {
    return "a stride, or the axis that is cut, reaches 2^30";
  }
  if (problem.gathers_a && (pitch | a.length) % a.vector_elements() != 0) {
    return "gathered lines, and their pitch, must be multiples of 16 bytes";
  }
  if (variant.is_fp8() && problem.has_c) return "scaled groups have no bias";
  if (problem.cut != Cut::n && problem.has_c && problem.c.strides.row != 0 && problem.m > 1)
    return "C must be a row for each group";
  if (problem.gated() && (problem.cut != Cut::m || variant.form != Form::gated)) {
    return "it does not gate these groups";
  }
  return nullptr;
}

constexpr const char* extras_refusal(const Variant& variant, const Problem& problem) {
  if (problem.keeps_factors && variant.kept_factors() == 0) return "it cannot store the factors";
  if (variant.quantizes() && problem.n % kScaleBlock != 0) return "N must be a multiple of 128";
  if (route_of(variant, problem) != Route::tma_rows || problem.d.dtype != problem.dtype() ||
      (problem.grouped() ? problem.cut != Cut::m : problem.batch > 1)) {
    return "D must be one matrix of the operands' dtype, with aligned rows";
  }
  if (problem.has_c &&
      (problem.c.dtype != problem.dtype() || (problem.c.strides.row != 0 && problem.m > 1)))
    return "C must be a row, of the operands' dtype";
  if (variant.form == Form::exponential && problem.dtype() != DType::bf16)
    return "only bfloat16 has the range for exponentials";
  return nullptr;
}

constexpr const char* schedule_refusal(const Problem& problem, const Schedule& schedule,
                                       const Device& device) {
  const Variant& variant = kVariants[schedule.variant];
  if (schedule.splits > JobList::units_of(problem, schedule)) {
    return "K is too short for so many slices";
  }
  if (schedule.splits > 1 && variant.form == Form::gated) return "this variant cannot split K";
  if (schedule.reduces_in_cluster()) {
    if (!variant.can_reduce_in_cluster()) return "this variant cannot split K within a cluster";
    if (schedule.splits * (schedule.multicast == Multicast::none ? 1 : 2) > kMaxClusterSize) {
      return "a cluster has at most 8 blocks";
    }
  }
  if (schedule.multicast != Multicast::none && variant.decodes())
    return "this variant does not multicast";
  if (schedule.multicast == Multicast::a && variant.style == Style::realigning) {
    return "a realigned operand cannot be multicast";
  }
  // The gate's backward has a tile so narrow that L2 would limit it.
  const bool needs_pairs =
      variant.form == Form::gate_backward && schedule.multicast == Multicast::a;
  if (schedule.multicast != Multicast::none && problem.cut == Cut::m && !needs_pairs) {
    return "pairs of tiles would leave more of each group's edge empty than multicast saves";
  }
  if (schedule.multicast == Multicast::a && problem.gathers_a) {
    return "a gathered operand cannot be multicast";
  }
  if ((schedule.multicast == Multicast::a && problem.n <= variant.output_cols()) ||
      (schedule.multicast == Multicast::b && problem.m <= variant.tile_m)) {
    return "there is no second tile to multicast to";
  }
  if (schedule.tail && schedule.tail->jobs == 0) {
    return "the last wave of tiles is no rectangle that smaller ones could do";
  }
  const Division division = divide(problem, schedule, device);
  if (device.resident_clusters[division.cluster_size] == 0) return "no such cluster fits the GPU";
  return division.jobs > kMaxExtent / kMaxClusterSize / 2 ? "there are too many tiles to number"
                                                          : nullptr;
}

/// Null if the schedule can run the problem.
constexpr const char* refusal(const Problem& problem, const Schedule& schedule,
                              const Device& device) {
  const Variant& variant = kVariants[schedule.variant];
  if (device.capability != 90) return "it needs a GPU of compute capability 9.0";
  if (!device.has_wgmma) return "this library was built without sm_90a code";
  if (const char* reason = kind_refusal(variant, problem)) return reason;
  if (variant.form == Form::triangle && problem.has_c &&
      problem.structure != Structure::symmetric) {
    return "C may not be symmetric";
  }
  if (problem.k == 0) return "there is nothing to load when K = 0";
  // Coordinates are 32-bit, and a cluster's last tile may start past the edge.
  if (larger(larger(problem.m, problem.n), problem.k) > kMaxTiledExtent) {
    return "a size is too close to 2^31 for TMA's coordinates";
  }
  if (const char* reason = operand_refusal(variant, problem)) return reason;
  if (const char* reason = problem.grouped() ? group_refusal(variant, problem) : nullptr)
    return reason;
  if (const char* reason = problem.has_extras() ? extras_refusal(variant, problem) : nullptr)
    return reason;
  return schedule_refusal(problem, schedule, device);
}

/// The jobs of the last wave, rounded up to whole columns of the last band, and the smallest tile
/// that does them in one wave.
constexpr Tail tail_of(const Problem& problem, const Schedule& schedule, const Device& device) {
  const Schedule main{schedule.variant, schedule.splits, schedule.reduction, schedule.multicast};
  const Variant& large = kVariants[main.variant];
  if (problem.batch > 1 || main.splits > 1 || large.form == Form::triangle ||
      problem.has_extras() || large.decodes() || refusal(problem, main, device) != nullptr) {
    return {};
  }
  const Division division = divide(problem, main, device);
  const std::int64_t height = (division.job_rows - 1) % division.band + 1;
  const std::int64_t jobs = round_up((division.jobs - 1) % division.resident + 1, height);
  if (jobs >= division.jobs || jobs > height * division.job_cols) return {};

  const layout::TileOrder order = division.order();
  const TilePosition first = order[static_cast<int>(division.jobs - jobs)];
  const TilePosition last = order[order.count() - 1];
  Tail tail{static_cast<int>(jobs), first.row * division.job_height,
            smaller(first.col, last.col) * division.job_width};
  const int end = (larger(first.col, last.col) + 1) * division.job_width;
  tail.m = static_cast<int>(problem.m) - tail.row;
  tail.n = smaller(end, static_cast<int>(problem.n)) - tail.col;

  const Problem rest = problem_of(tail, problem);
  Tail best{};
  int least_area = large.tile_m * large.tile_n;
  for (tail.variant = 0; tail.variant < kVariantCount; ++tail.variant) {
    const Variant& small = kVariants[tail.variant];
    if (small.math != large.math || small.form != large.form || small.style != Style::cooperative ||
        small.consumers() < 2) {
      continue;
    }
    for (const Multicast multicast : {main.multicast, Multicast::none}) {
      tail.multicast = multicast;
      if (small.tile_m * small.tile_n < least_area &&
          refusal(rest, schedule_of(tail), device) == nullptr &&
          divide(rest, schedule_of(tail), device).waves == 1) {
        best = tail;
        least_area = small.tile_m * small.tile_n;
      }
    }
  }
  return best;
}

/// How C is read.
enum class Addend : std::uint8_t {
  none,
  by_column,  ///< One value for each column: a bias.
  by_row,     ///< One for each row: the bias of a transposed product.
  in_pairs,   ///< 16-bit rows that can be read two elements at a time.
  any,
};

constexpr Addend addend_of(const Problem& problem) {
  const Strides& c = problem.c.strides;
  if (!problem.has_c) return Addend::none;
  if (c.row == 0 || problem.m == 1) return Addend::by_column;
  if (c.col == 0 || problem.n == 1) return Addend::by_row;
  const bool in_pairs = size_of(problem.c.dtype) == 2 && problem.c.aligned && c.col == 1 &&
                        (c.row | c.batch) % 2 == 0;
  return in_pairs ? Addend::in_pairs : Addend::any;
}

/// How a cluster writes the sums that it has added. All but the last only scale them by alpha.
enum class Quads : std::uint8_t { word_vectors, narrow_vectors, narrow_column_major, any };

constexpr Quads quads_of(const Problem& problem) {
  const Strides& d = problem.d.strides;
  const bool words = size_of(problem.d.dtype) == 4;
  if (problem.has_c || problem.activation != Activation::none || problem.scaled())
    return Quads::any;
  if (problem.d.aligned && d.col == 1 && (problem.n | d.row | d.batch) % 4 == 0) {
    return words ? Quads::word_vectors : Quads::narrow_vectors;
  }
  return !words && d.row == 1 ? Quads::narrow_column_major : Quads::any;
}

/// The rows of a tile that a cluster has to add up.
constexpr int summed_rows(const Variant& variant, const Problem& problem) {
  // Two warps share the rows of a layout::FedTile box.
  const std::int64_t rows = variant.feeds_a() ? round_up(problem.m, 2 * kWarpRows) : problem.m;
  return static_cast<int>(smaller<std::int64_t>(rows, variant.tile_m));
}

}  // namespace mygemm::hopper
