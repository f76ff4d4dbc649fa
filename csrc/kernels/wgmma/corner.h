// The corner step. When the tiles would leave much of the GPU idle in their last round, a second
// launch does that round's part of D in smaller tiles, which fill it. No sum changes its order.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/wgmma/spec.h"
#include "layout/tile_order.h"

namespace mygemm::wgmma {

/// A rectangle of D. It starts at multiples of 16, so whatever was aligned still is.
struct Corner {
  std::int64_t row;
  std::int64_t col;
  Problem problem;
  Schedule schedule;
};

/// The smallest tile that does `problem` in one round, if that is smaller than the schedule's.
constexpr std::optional<Schedule> corner_schedule(const Problem& problem, const Schedule& main,
                                                  const Device& device) {
  const auto area = [](const Schedule& schedule) {
    return kVariants[schedule.variant].tile_m * kVariants[schedule.variant].tile_n;
  };
  Schedule best = main;
  for (int variant = 0; variant < kVariantCount; ++variant) {
    if (kVariants[variant].style != Style::cooperative || kVariants[variant].consumers < 2)
      continue;
    for (const Multicast multicast : {main.multicast, Multicast::none}) {
      const Schedule schedule{variant, 1, Reduction::scratch, multicast};
      if (area(schedule) < area(best) && refusal(problem, schedule, device) == nullptr &&
          divide(problem, schedule, device).rounds == 1) {
        best = schedule;
      }
    }
  }
  return best.variant == main.variant ? std::nullopt : std::optional{best};
}

/// What the schedule's own launch leaves, or nothing if it cannot have this step.
constexpr std::optional<Corner> corner_of(const Problem& problem, const Schedule& schedule,
                                          const Device& device) {
  const Division division = divide(problem, schedule, device);
  if (division.corner_jobs == 0) return std::nullopt;
  const layout::TileOrder order = division.order();
  const layout::TilePosition first = order[static_cast<int>(division.jobs)];
  const layout::TilePosition last = order[order.count() - 1];
  Corner corner{std::int64_t{first.row} * division.job_height,
                std::int64_t{smaller(first.col, last.col)} * division.job_width,
                problem,
                {}};
  const std::int64_t end = (std::int64_t{larger(first.col, last.col)} + 1) * division.job_width;
  corner.problem.m = problem.m - corner.row;
  corner.problem.n = smaller(end, problem.n) - corner.col;
  const std::optional<Schedule> chosen = corner_schedule(corner.problem, schedule, device);
  if (!chosen) return std::nullopt;
  corner.schedule = *chosen;
  return corner;
}

/// `refusal`, and also that of the corner step.
constexpr const char* refusal_with_corner(const Problem& problem, const Schedule& schedule,
                                          const Device& device) {
  if (const char* reason = refusal(problem, schedule, device)) return reason;
  if (schedule.corner && !corner_of(problem, schedule, device)) {
    return "the last round of tiles is no corner of D that smaller ones could do";
  }
  return nullptr;
}

}  // namespace mygemm::wgmma
