// The tail step. When the tiles would leave much of the GPU idle in their last wave, a second
// launch does that wave's part of D in smaller tiles, which fill it. No sum changes its order.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/hopper/spec.h"
#include "layout/tile_order.h"

namespace mygemm::hopper {

/// A rectangle of D. It starts at multiples of 16, so whatever was aligned still is.
struct Tail {
  std::int64_t row;
  std::int64_t col;
  Problem problem;
  Schedule schedule;
};

/// The smallest tile that does `problem` in one wave, if that is smaller than the schedule's.
constexpr std::optional<Schedule> tail_schedule(const Problem& problem, const Schedule& main,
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
          divide(problem, schedule, device).waves == 1) {
        best = schedule;
      }
    }
  }
  return best.variant == main.variant ? std::nullopt : std::optional{best};
}

/// What the schedule's own launch leaves, or nothing if it cannot have this step.
constexpr std::optional<Tail> tail_of(const Problem& problem, const Schedule& schedule,
                                      const Device& device) {
  const Division division = divide(problem, schedule, device);
  if (division.tail_jobs == 0) return std::nullopt;
  const layout::TileOrder order = division.order();
  const layout::TilePosition first = order[static_cast<int>(division.jobs)];
  const layout::TilePosition last = order[order.count() - 1];
  Tail tail{std::int64_t{first.row} * division.job_height,
            std::int64_t{smaller(first.col, last.col)} * division.job_width,
            problem,
            {}};
  const std::int64_t end = (std::int64_t{larger(first.col, last.col)} + 1) * division.job_width;
  tail.problem.m = problem.m - tail.row;
  tail.problem.n = smaller(end, problem.n) - tail.col;
  const std::optional<Schedule> chosen = tail_schedule(tail.problem, schedule, device);
  if (!chosen) return std::nullopt;
  tail.schedule = *chosen;
  return tail;
}

/// `refusal`, and also that of the tail step.
constexpr const char* refusal_with_tail(const Problem& problem, const Schedule& schedule,
                                        const Device& device) {
  if (const char* reason = refusal(problem, schedule, device)) return reason;
  if (schedule.tail && !tail_of(problem, schedule, device)) {
    return "the last wave of tiles is no tail of D that smaller ones could do";
  }
  return nullptr;
}

}  // namespace mygemm::hopper
