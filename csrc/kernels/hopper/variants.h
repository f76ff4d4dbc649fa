// The table of the Hopper kernel's instances. instances.cuh turns a row into the kernel's parts.
#pragma once

#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>

#include "core/device.h"
#include "core/math.h"
#include "kernels/prepare/split_fp32/spec.h"
#include "layout/k_slice.h"
#include "layout/skewed_tile.h"
#include "layout/term_planes.h"
#include "layout/wgmma_tile.h"

namespace mygemm::hopper {

inline constexpr int kWarpgroupSize = 128;
inline constexpr int kInstructionRows = 64;
/// A warp holds 16 rows of each instruction, and finishes them a patch at a time.
inline constexpr int kWarpRows = 16;
/// A warp's shared memory for 16-bit results on their way to D.
inline constexpr int kStagingBytes = 4096;
/// A cluster that has split K deals out the sums in squares.
inline constexpr int kSquareSide = 16;
inline constexpr int kSquareBytes = kSquareSide * kSquareSide * 4;

/// What the Tensor Cores multiply.
enum class Math : std::uint8_t {
  half,  ///< float16 or bfloat16.
  int8,  ///< Signed or not.
  fp8,
  fp8_squares,  ///< With block scales, of which B's are 128 x 128.
  fp8_lines,    ///< With any block scales. One for each column costs a second instruction a sum.
  w4,           ///< As half, with an A of 4-bit weights that the consumers decode.
  w8,
  // The rest are the schemes of split float32.
  tf32,
  fp16x3,
  bf16x6,
  bf16_a,  ///< bf16x6 of a mixed product, whose A is bfloat16 already.
  bf16_b,
};

enum class Style : std::uint8_t {
  /// The consumers divide the rows of one tile.
  cooperative,
  /// Two consumers take whole tiles in turn, so one's epilogue hides under the other's multiplies.
  ping_pong,
  /// Cooperative, with one more warpgroup that realigns A in shared memory, so that an unaligned
  /// pitch or address needs no copy.
  realigning,
};

/// FunctorOf and is_fused() follow this order.
enum class Form : std::uint8_t {
  dense,
  triangle,  ///< Of a symmetric D.
  gated,     ///< Half of B's tile is the gate's, and half is up's.
  // Each of the rest has the functor of its name, in kernels/epilogue/fused.cuh.
  activated,
  gate_backward,
  exponential,
};

enum class Grouping : std::uint8_t {
  none,
  groups,  ///< M or K is cut at offsets that lie on the device.
  gather,  ///< And A's lines are fetched by index.
};

struct Variant {
  std::string_view name;
  Math math;
  int tile_m;
  int tile_n;
  int stages;
  /// With two, one's latencies hide under the other's work.
  int blocks_per_sm;
  Style style = Style::cooperative;
  Form form = Form::dense;
  Grouping grouping = Grouping::none;

  constexpr bool is_grouped() const { return grouping != Grouping::none; }
  /// Whether it serves only problems that have extras.
  constexpr bool is_fused() const { return form > Form::gated; }
  /// The factors that it can store beside D. They go out in whole patches.
  constexpr int kept_factors() const {
    if (form == Form::activated) return 1;
    const bool gates = form == Form::gated || form == Form::gate_backward;
    return gates && output_cols() % kPatchCols == 0 ? 2 : 0;
  }

  /// Warpgroups that multiply.
  constexpr int consumers() const {
    return style == Style::ping_pong ? 2 : tile_m / kInstructionRows;
  }
  constexpr int output_cols() const { return form == Form::gated ? tile_n / 2 : tile_n; }

  constexpr int weight_bits() const { return math == Math::w4 ? 4 : math == Math::w8 ? 8 : 0; }
  constexpr bool decodes() const { return weight_bits() > 0; }
  constexpr bool has_block_scales() const {
    return math == Math::fp8_squares || math == Math::fp8_lines;
  }
  constexpr bool is_fp8() const { return math == Math::fp8 || has_block_scales(); }
  constexpr bool is_8_bit() const { return math == Math::int8 || is_fp8(); }
  /// Whether D is e4m3.
  constexpr bool quantizes() const { return is_fp8() && form == Form::gated; }
  constexpr std::optional<split_fp32::Scheme> scheme() const {
    if (math < Math::tf32) return std::nullopt;
    if (math == Math::tf32) return split_fp32::Scheme::tf32;
    return math == Math::fp16x3 ? split_fp32::Scheme::fp16x3 : split_fp32::Scheme::bf16x6;
  }

  /// Whether the stages are layout::TermPlanes rather than layout::WgmmaTile.
  constexpr bool has_terms() const { return math > Math::tf32; }
  constexpr int terms() const { return has_terms() ? split_fp32::terms_of(*scheme()) : 1; }
  constexpr int terms_of_a() const { return math == Math::bf16_a ? 1 : terms(); }
  constexpr int terms_of_b() const { return math == Math::bf16_b ? 1 : terms(); }
  /// Whether CUDA cores add up the Tensor Cores' short sums.
  constexpr bool promotes() const { return has_terms() || is_fp8(); }
  /// wgmma transposes only 16-bit operands. It can take an MN-major tf32 A from registers.
  constexpr bool feeds_a() const { return math == Math::tf32 && style == Style::cooperative; }

  /// How much of K a stage holds. Slices are made of whole units.
  constexpr int step_k() const {
    return math == Math::half ? 64 : is_8_bit() || decodes() ? 128 : 32;
  }
  constexpr int unit_k() const { return larger(step_k(), layout::kSliceUnit); }
  /// In a step, for each 64 rows. Term i of A meets term j of B if i + j is less than terms().
  constexpr int instructions() const {
    if (!has_terms()) return (decodes() ? 2 : 1) * layout::WgmmaTile::kInstructions;
    return terms_of_a() == terms_of_b() ? terms() * (terms() + 1) : 2 * terms();
  }

  constexpr int row_bytes(int operand_terms) const {
    return has_terms() || decodes() ? 2 * step_k() * operand_terms : layout::WgmmaTile::kDepthBytes;
  }
  /// A weight's part of a stage has its data, and then its words of scales.
  constexpr int weight_bytes() const { return tile_m * step_k() * weight_bits() / 8; }
  constexpr int a_stage_bytes() const {
    const int scale_lines = math == Math::w4 ? step_k() / kSmallestGroup : 1;
    if (decodes()) return round_up(weight_bytes() + scale_lines * tile_m * 4, 1024);
    return style == Style::realigning ? layout::SkewedTile{layout::Major::k}.bytes()
                                      : tile_m * row_bytes(terms_of_a());
  }
  constexpr int b_stage_bytes() const { return tile_n * row_bytes(terms_of_b()); }
  constexpr int pipeline_bytes() const { return stages * (a_stage_bytes() + b_stage_bytes()); }
  /// 4-byte results need none, and the narrowest 8-bit tile does better with one more stage.
  constexpr int staging_bytes() const {
    const bool stages_results =
        math == Math::half || decodes() || (is_8_bit() && tile_n >= kPatchCols);
    const int per_warp = (form == Form::gate_backward ? 2 : 1) * kStagingBytes;  // Factors come in.
    return stages_results ? consumers() * 4 * per_warp : 0;
  }
  /// A tile may start halfway through a square, so each patch has its own copy of that scale.
  constexpr int cols_per_scale() const { return math == Math::fp8_lines ? 1 : kPatchCols; }
  constexpr int scales_of_b() const { return ceil_div(tile_n, cols_per_scale()); }
  /// Those of the rows, and then those of B.
  constexpr int stage_scales() const {
    return has_block_scales() ? tile_m + round_up(scales_of_b(), 4) : 0;
  }
  /// The stages are followed by their scales and the barriers.
  constexpr int staging_start() const {
    constexpr int kBarrierBytes = 512;
    return pipeline_bytes() + round_up(4 * stages * stage_scales() + kBarrierBytes, 1024);
  }
  constexpr int shared_bytes() const { return staging_start() + staging_bytes(); }

  /// What a block receives of the first `rows` of a tile whose K is cut into `splits`.
  constexpr int inbox_bytes(int rows, int splits) const {
    return round_up(ceil_div(rows, kSquareSide) * (tile_n / kSquareSide), splits) * kSquareBytes;
  }
  /// An inbox too large for the staging memory takes the place of the stages.
  constexpr bool can_reduce_in_cluster() const {
    return style != Style::ping_pong && form == Form::dense && !is_grouped() &&
           inbox_bytes(tile_m, 1) + kMaxClusterSize * kSquareBytes <= pipeline_bytes();
  }
};

// clang-format off
inline constexpr Variant kVariants[] = {
    // name                            math          tile   stages blocks
    {"wgmma_128x256",                 Math::half,   128, 256,  4, 1},
    {"wgmma_128x224",                 Math::half,   128, 224,  4, 1},
    {"wgmma_128x192",                 Math::half,   128, 192,  4, 1},
    {"wgmma_128x160",                 Math::half,   128, 160,  5, 1},
    {"wgmma_128x128",                 Math::half,   128, 128,  6, 1},
    {"wgmma_128x96",                  Math::half,   128,  96,  6, 1},
    {"wgmma_128x64",                  Math::half,   128,  64,  8, 1},
    {"wgmma_192x144",                 Math::half,   192, 144,  4, 1},
    {"wgmma_192x96",                  Math::half,   192,  96,  4, 1},
    {"wgmma_64x128",                  Math::half,    64, 128,  4, 2},
    {"wgmma_64x64",                   Math::half,    64,  64,  6, 2},
    {"wgmma_64x32",                   Math::half,    64,  32,  8, 2},
    {"wgmma_64x16",                   Math::half,    64,  16,  9, 2},
    {"wgmma_64x128_deep",             Math::half,    64, 128,  8, 1},
    {"wgmma_64x64_deep",              Math::half,    64,  64, 13, 1},
    {"wgmma_64x48_deep",              Math::half,    64,  48, 15, 1},
    {"wgmma_64x32_deep",              Math::half,    64,  32, 17, 1},
    {"wgmma_128x192_ping_pong",       Math::half,   128, 192,  4, 1, Style::ping_pong},
    {"wgmma_128x128_ping_pong",       Math::half,   128, 128,  6, 1, Style::ping_pong},
    {"wgmma_128x256_realign",         Math::half,   128, 256,  3, 1, Style::realigning},
    {"wgmma_128x192_realign",         Math::half,   128, 192,  4, 1, Style::realigning},
    {"wgmma_128x64_realign",          Math::half,   128,  64,  7, 1, Style::realigning},

    {"wgmma_128x192_bf16x6",          Math::bf16x6, 128, 192,  3, 1},
    {"wgmma_128x160_bf16x6",          Math::bf16x6, 128, 160,  4, 1},
    {"wgmma_128x128_bf16x6",          Math::bf16x6, 128, 128,  4, 1},
    {"wgmma_128x64_bf16x6",           Math::bf16x6, 128,  64,  6, 1},
    {"wgmma_64x128_bf16x6_ping_pong", Math::bf16x6,  64, 128,  6, 1, Style::ping_pong},
    {"wgmma_128x128_fp16x3",          Math::fp16x3, 128, 128,  7, 1},
    {"wgmma_128x256_tf32",            Math::tf32,   128, 256,  4, 1},
    {"wgmma_128x128_tf32",            Math::tf32,   128, 128,  7, 1},
    {"wgmma_128x64_tf32",             Math::tf32,   128,  64,  9, 1},
    {"wgmma_128x128_tf32_ping_pong",  Math::tf32,   128, 128,  7, 1, Style::ping_pong},
    {"wgmma_128x192_bf16_a",          Math::bf16_a, 128, 192,  5, 1},
    {"wgmma_128x128_bf16_a",          Math::bf16_a, 128, 128,  7, 1},
    {"wgmma_128x192_bf16_b",          Math::bf16_b, 128, 192,  6, 1},
    {"wgmma_128x128_bf16_b",          Math::bf16_b, 128, 128,  7, 1},

    {"wgmma_128x256_int8",            Math::int8,   128, 256,  4, 1},
    {"wgmma_128x128_int8",            Math::int8,   128, 128,  6, 1},
    {"wgmma_64x64_int8",              Math::int8,    64,  64,  6, 2},
    {"wgmma_64x32_int8",              Math::int8,    64,  32,  9, 2},
    {"wgmma_128x128_int8_ping_pong",  Math::int8,   128, 128,  6, 1, Style::ping_pong},
    {"wgmma_128x256_fp8",             Math::fp8,    128, 256,  4, 1},
    {"wgmma_128x192_fp8",             Math::fp8,    128, 192,  4, 1},
    {"wgmma_128x128_fp8",             Math::fp8,    128, 128,  6, 1},
    {"wgmma_128x64_fp8",              Math::fp8,    128,  64,  8, 1},
    {"wgmma_64x64_fp8",               Math::fp8,     64,  64,  6, 2},
    {"wgmma_64x32_fp8",               Math::fp8,     64,  32,  9, 2},
    {"wgmma_64x128_fp8_ping_pong",    Math::fp8,     64, 128,  8, 1, Style::ping_pong},

    {"wgmma_128x256_fp8_squares",         Math::fp8_squares, 128, 256, 4, 1},
    {"wgmma_128x128_fp8_squares",         Math::fp8_squares, 128, 128, 5, 1},
    {"wgmma_128x64_fp8_squares",          Math::fp8_squares, 128,  64, 7, 1},
    {"wgmma_64x64_fp8_squares",           Math::fp8_squares,  64,  64, 5, 2},
    {"wgmma_64x32_fp8_squares",           Math::fp8_squares,  64,  32, 9, 2},
    {"wgmma_128x128_fp8_lines",           Math::fp8_lines,   128, 128, 5, 1},
    {"wgmma_64x32_fp8_lines",             Math::fp8_lines,    64,  32, 9, 2},
    {"wgmma_128x256_fp8_squares_gated",   Math::fp8_squares, 128, 256, 4, 1, Style::cooperative, Form::gated},
    {"wgmma_128x256_fp8_grouped",         Math::fp8,         128, 256, 4, 1, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_128x128_fp8_grouped",         Math::fp8,         128, 128, 6, 1, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_128x256_fp8_squares_grouped", Math::fp8_squares, 128, 256, 4, 1, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_128x128_fp8_lines_grouped",   Math::fp8_lines,   128, 128, 5, 1, Style::cooperative, Form::dense, Grouping::groups},

    {"wgmma_128x192_triangle",        Math::half,   128, 192,  4, 1, Style::ping_pong,   Form::triangle},
    {"wgmma_128x128_triangle",        Math::half,   128, 128,  6, 1, Style::ping_pong,   Form::triangle},
    {"wgmma_128x128_bf16x6_triangle", Math::bf16x6, 128, 128,  4, 1, Style::cooperative, Form::triangle},
    {"wgmma_128x128_fp16x3_triangle", Math::fp16x3, 128, 128,  7, 1, Style::cooperative, Form::triangle},
    {"wgmma_128x128_tf32_triangle",   Math::tf32,   128, 128,  7, 1, Style::cooperative, Form::triangle},

    {"wgmma_128x256_gated",           Math::half,   128, 256,  4, 1, Style::cooperative, Form::gated},
    {"wgmma_128x192_gated",           Math::half,   128, 192,  4, 1, Style::ping_pong,   Form::gated},
    {"wgmma_128x128_gated",           Math::half,   128, 128,  6, 1, Style::ping_pong,   Form::gated},
    {"wgmma_64x128_gated",            Math::half,    64, 128,  4, 2, Style::cooperative, Form::gated},
    {"wgmma_64x64_gated",             Math::half,    64,  64,  6, 2, Style::cooperative, Form::gated},

    {"wgmma_128x256_grouped",              Math::half, 128, 256, 4, 1, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_128x192_grouped",              Math::half, 128, 192, 4, 1, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_128x192_grouped_ping_pong",    Math::half, 128, 192, 4, 1, Style::ping_pong,   Form::dense, Grouping::groups},
    {"wgmma_128x128_grouped_ping_pong",    Math::half, 128, 128, 6, 1, Style::ping_pong,   Form::dense, Grouping::groups},
    {"wgmma_64x128_grouped",               Math::half,  64, 128, 4, 2, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_64x64_grouped",                Math::half,  64,  64, 6, 2, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_64x32_grouped",                Math::half,  64,  32, 8, 2, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_128x256_grouped_gated",        Math::half, 128, 256, 4, 1, Style::cooperative, Form::gated, Grouping::groups},
    {"wgmma_128x256_grouped_gather",       Math::half, 128, 256, 4, 1, Style::cooperative, Form::dense, Grouping::gather},
    {"wgmma_128x192_grouped_gather",       Math::half, 128, 192, 4, 1, Style::ping_pong,   Form::dense, Grouping::gather},
    {"wgmma_64x128_grouped_gather",        Math::half,  64, 128, 4, 2, Style::cooperative, Form::dense, Grouping::gather},
    {"wgmma_128x256_grouped_gather_gated", Math::half, 128, 256, 4, 1, Style::cooperative, Form::gated, Grouping::gather},
    {"wgmma_64x128_grouped_gather_gated",  Math::half,  64, 128, 4, 2, Style::cooperative, Form::gated, Grouping::gather},

    {"wgmma_64x16_w4",           Math::w4,  64,  16, 10, 2},
    {"wgmma_64x32_w4",           Math::w4,  64,  32,  7, 2},
    {"wgmma_64x64_w4",           Math::w4,  64,  64,  4, 2},
    {"wgmma_128x64_w4",          Math::w4, 128,  64,  7, 1},
    {"wgmma_128x128_w4",         Math::w4, 128, 128,  4, 1},
    {"wgmma_64x16_w8",           Math::w8,  64,  16,  7, 2},
    {"wgmma_128x64_w8",          Math::w8, 128,  64,  5, 1},
    {"wgmma_128x128_w8",         Math::w8, 128, 128,  3, 1},
    {"wgmma_64x16_w4_grouped",   Math::w4,  64,  16, 10, 2, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_128x64_w4_grouped",  Math::w4, 128,  64,  7, 1, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_128x128_w4_grouped", Math::w4, 128, 128,  4, 1, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_64x16_w8_grouped",   Math::w8,  64,  16,  7, 2, Style::cooperative, Form::dense, Grouping::groups},
    {"wgmma_128x64_w8_grouped",  Math::w8, 128,  64,  5, 1, Style::cooperative, Form::dense, Grouping::groups},

    {"wgmma_128x192_activated",                     Math::half, 128, 192, 4, 1, Style::ping_pong,   Form::activated},
    {"wgmma_128x128_activated",                     Math::half, 128, 128, 6, 1, Style::ping_pong,   Form::activated},
    {"wgmma_64x128_activated",                      Math::half,  64, 128, 4, 2, Style::cooperative, Form::activated},
    {"wgmma_128x192_exponential",                   Math::half, 128, 192, 4, 1, Style::ping_pong,   Form::exponential},
    {"wgmma_128x128_gate_backward",                 Math::half, 128, 128, 5, 1, Style::ping_pong,   Form::gate_backward},
    {"wgmma_128x128_grouped_gate_backward",         Math::half, 128, 128, 5, 1, Style::ping_pong,   Form::gate_backward, Grouping::groups},
    {"wgmma_128x128_grouped_gather_gate_backward",  Math::half, 128, 128, 5, 1, Style::ping_pong,   Form::gate_backward, Grouping::gather},
};
// clang-format on
inline constexpr int kVariantCount = static_cast<int>(std::size(kVariants));

}  // namespace mygemm::hopper
