// Tensor Cores fed straight from global memory, for products that are over almost as soon as their
// operands arrive. It takes dense lines of any alignment, and can split K through scratch.
#pragma once

#include <string_view>

#include "core/device.h"
#include "core/plan.h"
#include "core/problem.h"
#include "kernels/sm80/mma/spec.h"
#include "layout/lines.h"

namespace mygemm::mma_direct {

/// How much of K a warp loads at a time.
inline constexpr int kStepK = 32;
/// The same in every variant for quantised weights, so that all sum in one order.
inline constexpr int kDecodingWarps = 8;

struct Variant {
  std::string_view name;
  bool splits_float32;  ///< As bf16x6. The others take float16 and bfloat16.
  int tile_m;
  int tile_n;
  int warps;            ///< Each covers the whole tile, and takes the steps of K in turn.
  int weight_bits = 0;  ///< Of a quantised B, of which a turn is four steps.
};

// clang-format off
inline constexpr Variant kVariants[] = {
    {"mma_direct_32x32x32", false, 32, 32, 1},
    {"mma_direct_32x32x128", false, 32, 32, 4},
    {"mma_direct_32x32x256", false, 32, 32, 8},
    {"mma_direct_16x32x128", false, 16, 32, 4},
    {"mma_direct_16x32x512", false, 16, 32, 16},
    {"mma_direct_32x16x32", false, 32, 16, 1},
    {"mma_direct_16x16x32", false, 16, 16, 1},
    {"mma_direct_16x16x128", false, 16, 16, 4},
    {"mma_direct_16x16x256", false, 16, 16, 8},
    {"mma_direct_16x16x512", false, 16, 16, 16},
    {"mma_direct_32x32x32_bf16x6", true, 32, 32, 1},
    {"mma_direct_32x32x128_bf16x6", true, 32, 32, 4},
    {"mma_direct_32x16x32_bf16x6", true, 32, 16, 1},
    {"mma_direct_16x16x32_bf16x6", true, 16, 16, 1},
    {"mma_direct_16x16x128_bf16x6", true, 16, 16, 4},
    {"mma_direct_16x16x256_bf16x6", true, 16, 16, 8},
    {"mma_direct_16x16x512_bf16x6", true, 16, 16, 16},
    {"mma_direct_16x16_w4", false, 16, 16, kDecodingWarps, 4},
    {"mma_direct_32x32_w4", false, 32, 32, kDecodingWarps, 4},
    {"mma_direct_16x16_w8", false, 16, 16, kDecodingWarps, 8},
    {"mma_direct_32x32_w8", false, 32, 32, kDecodingWarps, 8},
};
// clang-format on

/// That the registers allow.
constexpr int blocks_per_sm(const Variant& variant) {
  const int area = variant.tile_m * variant.tile_n;
  const bool is_heavy = variant.splits_float32 || variant.weight_bits > 0;
  const int warps = is_heavy ? (area > 256 ? 8 : 16) : (area > 256 ? 16 : 24);
  return warps / variant.warps;
}

constexpr int shared_bytes(const Variant& variant) {
  return variant.warps * variant.tile_m * variant.tile_n * 4;
}

/// Whether a lane's runs of an operand are whole, aligned vectors.
constexpr bool loads_vectors(const layout::Lines& lines, int tile_extent) {
  const int run = lines.major == layout::Major::k ? lines.vector_elements() : tile_extent / 8;
  return lines.has_vectors(run) && lines.length % run == 0;
}

/// Whether D's rows are whole, aligned runs of four.
constexpr bool stores_vectors(const Problem& problem) {
  const layout::Lines d = layout::lines_of_output(problem.d, problem);
  return d.major == layout::Major::k && d.has_vectors(4) && problem.n % 4 == 0;
}

constexpr bool takes(const Variant& variant, DType dtype) {
  return variant.splits_float32 ? dtype == DType::f32 : is_16_bit_float(dtype);
}

constexpr const char* refusal(const Problem& problem, const Schedule& schedule,
                              const Device& device) {
  const Variant& variant = kVariants[schedule.variant];
  if (!takes(variant, problem.dtype())) {
    return variant.splits_float32 ? "this tile is built for float32 only"
                                  : "this tile is built for float16 and bfloat16 only";
  }
  if (variant.weight_bits != problem.weight_bits()) {
    return problem.quantized() ? "it does not decode such weights"
                               : "it takes quantised weights only";
  }
  if (problem.quantized() && schedule.splits > 1) return "this variant cannot split K";
  if (const char* reason = mma::capability_refusal(problem.dtype(), device)) return reason;
  if (larger(larger(problem.m, problem.n), problem.k) > kMaxTiledExtent) {
    return "a size is too close to 2^31 for this kernel's counters";
  }
  // The error of a float32 sum grows with its length, and so long a one is slow here anyway.
  if (variant.splits_float32 && problem.k > 4096 * variant.warps)
    return "K is too long for so few warps";
  for (const layout::Lines& lines : {layout::lines_of_a(problem), layout::lines_of_b(problem)}) {
    if (problem.k > 0 && (lines.step != 1 || lines.pitch > kMaxExtent))
      return "each operand needs one stride of 1, and the other under 2^31";
  }
  const std::int64_t tiles =
      ceil_div(problem.m, variant.tile_m) * ceil_div(problem.n, variant.tile_n);
  return tiles > kMaxExtent / problem.batch / schedule.splits
             ? "it would need more blocks than a grid holds"
             : nullptr;
}

}  // namespace mygemm::mma_direct
