// Large batches of matrices too small to fill any other kernel's tile. Every dtype, any strides.
#pragma once

#include <cstdint>
#include <iterator>
#include <string_view>

#include "core/device.h"
#include "core/math.h"
#include "core/problem.h"
#include "layout/lines.h"

namespace mygemm::tiny {

struct Variant {
  std::string_view name;
  int thread_m;  ///< The outputs that a thread computes at a time.
  int thread_n;
};

inline constexpr Variant kVariants[] = {
    {"tiny_1x1", 1, 1},
    {"tiny_1x4", 1, 4},
    {"tiny_4x4", 4, 4},
};
inline constexpr int kVariantCount = static_cast<int>(std::size(kVariants));

inline constexpr int kThreads = 256;
/// No matrix may have more elements than a square of this side.
inline constexpr int kSide = 32;
/// Holds two such squares of the widest dtype.
inline constexpr int kSharedBytes = 2 * kSide * (kSide + 1) * 16;

/// An odd pitch keeps the threads of a warp in different banks, along lines and across them.
constexpr int shared_pitch(const layout::Lines& lines) {
  return static_cast<int>(lines.length) | 1;
}

constexpr int shared_elements(const layout::Lines& lines) {
  return static_cast<int>(lines.count) * shared_pitch(lines);
}

constexpr int patches_per_entry(const Variant& variant, const Problem& problem) {
  return static_cast<int>(ceil_div(problem.m, variant.thread_m) *
                          ceil_div(problem.n, variant.thread_n));
}

constexpr int entries_that_fit(const Problem& problem) {
  const int elements =
      shared_elements(layout::lines_of_a(problem)) + shared_elements(layout::lines_of_b(problem));
  return kSharedBytes / (elements * size_of(accumulator_of(problem.dtype())));
}

/// As many as fit, but few enough that a small batch still reaches every SM.
constexpr int entries_per_block(const Variant& variant, const Problem& problem,
                                const Device& device) {
  const int fit = entries_that_fit(problem);
  // Entries that the block's threads cover at once; by fours, which keeps every block aligned.
  const int covered = kThreads / patches_per_entry(variant, problem);
  const int one_pass = covered >= 4 ? covered / 4 * 4 : larger(covered, 1);
  const std::int64_t share = ceil_div(problem.batch, 8 * device.sm_count);
  const auto entries = static_cast<int>(
      smaller<std::int64_t>(share < one_pass ? share : round_up(share, one_pass), fit));
  return entries > one_pass ? entries / one_pass * one_pass : entries;
}

constexpr const char* refusal(const Variant& /*variant*/, const Problem& problem,
                              const Device& /*device*/) {
  if (problem.k == 0) return "K must not be 0";
  if (larger(problem.m * problem.n, larger(problem.m, problem.n) * problem.k) > kSide * kSide) {
    return "each matrix must have at most 1024 elements";
  }
  return entries_that_fit(problem) == 0 ? "its padded operands do not fit in shared memory"
                                        : nullptr;
}

}  // namespace mygemm::tiny
