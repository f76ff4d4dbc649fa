// What the host can set up for a grouped product, whose offsets it never sees.
#pragma once

#include <cstdint>

#include "core/math.h"
#include "core/problem.h"

namespace mygemm::layout {

/// A ragged tensor map lets each copy choose where its lines end, with no change to the map.
///
/// It claims this many lines, a pitch apart, and has two more axes: one with that pitch too, and
/// one with kRaggedWrap less the pitch. Line r is then at (kRaggedLines - end + r, end,
/// kRaggedLines): all but r pitches of that cancel or add up to 2^64, and from r = end on it is out
/// of bounds.
inline constexpr int kRaggedLines = 1 << 30;
inline constexpr std::int64_t kRaggedWrap = std::int64_t{1} << 34;

/// The most rows of tiles that all groups can have together. No tile spans two groups, and the rows
/// past the last offset count as one more group. N must not be the axis that is cut.
constexpr std::int64_t most_tile_rows(const Problem& problem, int tile_m) {
  const std::int64_t uncut = ceil_div(problem.m, tile_m);
  return problem.cut == Cut::m ? smaller(uncut + problem.batch, problem.m) : uncut * problem.batch;
}

}  // namespace mygemm::layout
