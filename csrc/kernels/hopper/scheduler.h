// Which block multiplies what, and when.
//
// A job is what one cluster does at a time: one tile, or two that share an operand; over one slice
// of K, or with a block for every slice. Jobs are numbered through a rectangle, and a scheduler
// says where in D each place of that rectangle lies. Cluster c does jobs c, c + clusters, and so
// on. A fixed assignment needs no counter in global memory, and no block ever waits for one outside
// its cluster. Only the device can place a grouped product's jobs, which jobs.cuh does.
#pragma once

#include <cstdint>

#include "core/device.h"
#include "core/math.h"
#include "core/plan.h"
#include "core/problem.h"
#include "kernels/hopper/variants.h"
#include "layout/groups.h"
#include "layout/k_slice.h"
#include "layout/tile_order.h"

namespace mygemm::hopper {

using layout::TilePosition;

/// The rectangle is D.
struct Dense {
  static constexpr bool kMirrors = false;

  constexpr Dense(std::int64_t /*m*/, int /*job_height*/, int /*job_width*/) {}
  MYGEMM_HOST_DEVICE constexpr TilePosition operator()(TilePosition place) const { return place; }
};

/// The jobs of a square D that reach its diagonal or lie below it. A row of the rectangle holds one
/// of the triangle's long rows, and after it a short one, backwards.
class Triangle {
 public:
  static constexpr bool kMirrors = true;

  constexpr Triangle(std::int64_t m, int job_height, int job_width)
      : side_(static_cast<int>(m)),
        height_(job_height),
        rows_(ceil_div(side_, job_height)),
        by_width_(layout::Divisor::of(job_width)) {
    // The pairs' lengths repeat, since a job's sides are small multiples of 64.
    for (int row = 0; row < smaller(rows(), 8); ++row) {
      cols_ = larger(cols_, length(long_row(row)) + length(short_row(row)));
    }
  }

  constexpr int rows() const { return ceil_div(rows_, 2); }
  constexpr int cols() const { return cols_; }

  /// A place that its two rows leave over lies below D.
  MYGEMM_HOST_DEVICE constexpr TilePosition operator()(TilePosition place) const {
    if (place.col < length(long_row(place.row))) return {long_row(place.row), place.col};
    const int col = cols_ - 1 - place.col;
    return {col < length(short_row(place.row)) ? short_row(place.row) : rows_, col};
  }

 private:
  MYGEMM_HOST_DEVICE constexpr int long_row(int row) const { return rows_ - 1 - row; }
  /// Of an odd number of rows, the longest stays alone.
  MYGEMM_HOST_DEVICE constexpr int short_row(int row) const { return row - rows_ % 2; }
  MYGEMM_HOST_DEVICE constexpr int length(int row) const {
    return row < 0 ? 0 : by_width_.divide(smaller((row + 1) * height_, side_) - 1).quotient + 1;
  }

  int side_;
  int height_;
  int rows_;
  int cols_ = 0;
  layout::Divisor by_width_;
};

/// How a schedule spreads a problem over clusters of blocks.
struct Division {
  int cluster_size;
  int job_height;
  int job_width;
  std::int64_t job_rows;  ///< Of one entry's rectangle.
  std::int64_t job_cols;
  std::int64_t jobs;   ///< Less those of the tail, which are the last. Of groups, a bound.
  int resident;        ///< Clusters that the GPU can run at one time.
  std::int64_t waves;  ///< Jobs that the busiest place on the GPU does, one after another.
  std::int64_t clusters;
  std::int64_t band;  ///< Of the TileOrder, and so the clusters that read a tile of B at one time.
  std::int64_t sharers_of_a;

  constexpr layout::TileOrder order() const {
    return {static_cast<int>(job_rows), static_cast<int>(job_cols), static_cast<int>(band)};
  }
};

constexpr Division divide(const Problem& problem, const Schedule& schedule, const Device& device) {
  const Variant& variant = kVariants[schedule.variant];
  const bool in_cluster = schedule.reduces_in_cluster();
  Division division{};
  division.cluster_size =
      (in_cluster ? schedule.splits : 1) * (schedule.multicast == Multicast::none ? 1 : 2);
  division.job_height = variant.tile_m * (schedule.multicast == Multicast::b ? 2 : 1);
  division.job_width = variant.output_cols() * (schedule.multicast == Multicast::a ? 2 : 1);
  division.job_rows = ceil_div(problem.m, division.job_height);
  division.job_cols = ceil_div(problem.n, division.job_width);
  if (variant.form == Form::triangle) {
    const Triangle triangle(problem.m, division.job_height, division.job_width);
    division.job_rows = triangle.rows();
    division.job_cols = triangle.cols();
  }
  division.jobs =
      problem.batch * division.job_rows * division.job_cols * schedule.scratch_slices() -
      (schedule.tail ? schedule.tail->jobs : 0);
  if (problem.cut == Cut::m) {
    division.jobs = layout::most_tile_rows(problem, division.job_height) * division.job_cols;
  } else if (problem.cut == Cut::n) {
    division.jobs =
        layout::most_tile_rows(problem.transposed(), division.job_width) * division.job_rows;
  }
  // A band about this tall makes one wave of large tiles a square.
  constexpr int kBandRows = 2048;
  division.band =
      smaller<std::int64_t>(division.job_rows, ceil_div(kBandRows, division.job_height));
  const int resident =
      larger(device.resident_clusters[division.cluster_size] * variant.blocks_per_sm, 1);
  division.resident = resident;
  division.waves = ceil_div(division.jobs, resident);
  // A cluster that reduces reuses its pipeline for the partial sums, so it does one job. Otherwise
  // leave a few SMs idle if that costs no extra wave: equal waves share more through L2.
  const std::int64_t fewest = ceil_div(division.jobs, division.waves);
  const bool cuts_outputs = problem.cut == Cut::m || problem.cut == Cut::n;
  const bool equal_waves =
      division.waves == 1 || (!cuts_outputs && 25 * fewest >= 24 * std::int64_t{resident});
  division.clusters = in_cluster ? division.jobs : equal_waves ? fewest : resident;
  division.sharers_of_a = smaller(division.job_cols, ceil_div(division.clusters, division.band));
  return division;
}

/// What one block multiplies at a time.
struct Job {
  int entry;
  int output_entry;  ///< Differs from `entry` when slices go to scratch memory.
  int row;
  int col;
  int first_step;
  int steps;  ///< At least one.
  // The rest is of a grouped product.
  int first_k = 0;  ///< Where the group starts, if K is cut.
  int end = 0;      ///< Of the group, along the axis that is cut.
  int row_end = 0;  ///< Of the rows of D that the job may store, or its columns if N is cut.
};

/// A Division as the kernel reads it. A block's first job is on the critical path of a small
/// product, so no division is left to it.
struct JobList {
  layout::TileOrder order;
  int first;  ///< This launch does the jobs from here
  int count;  ///< up to here.
  int clusters;
  int cluster_size;
  int splits;
  bool reduces_in_cluster;
  Multicast multicast;
  int first_row = 0;  ///< Of the rectangle in D. They differ from 0 in a tail.
  int first_col = 0;
  int m;
  int units_each;  ///< Of a slice; the first `longer` have one more.
  int longer;
  layout::Divisor jobs_per_entry;
  layout::Divisor scratch_slices;
  layout::Divisor blocks_per_cluster;

  constexpr JobList(const Problem& problem, const Schedule& schedule, const Division& division)
      : order(division.order()),
        first(0),
        count(static_cast<int>(division.jobs)),
        clusters(static_cast<int>(division.clusters)),
        cluster_size(division.cluster_size),
        splits(schedule.splits),
        reduces_in_cluster(schedule.reduces_in_cluster()),
        multicast(schedule.multicast),
        m(static_cast<int>(problem.m)),
        units_each(units_of(problem, schedule) / splits),
        longer(units_of(problem, schedule) % splits),
        jobs_per_entry(layout::Divisor::of(order.count())),
        scratch_slices(layout::Divisor::of(schedule.scratch_slices())),
        blocks_per_cluster(layout::Divisor::of(cluster_size)) {}

  static constexpr int units_of(const Problem& problem, const Schedule& schedule) {
    return static_cast<int>(ceil_div(problem.k, kVariants[schedule.variant].unit_k()));
  }

  /// The blocks of a cluster that work on one slice. They have neighbouring ranks.
  MYGEMM_HOST_DEVICE constexpr int blocks_per_slice() const {
    return multicast == Multicast::none ? 1 : 2;
  }
  MYGEMM_HOST_DEVICE constexpr int slice_of(int rank) const {
    return multicast == Multicast::none ? rank : rank >> 1;
  }

  template <class Scheduler>
  MYGEMM_HOST_DEVICE constexpr Job job(const Scheduler& scheduler, int index, int rank, int rows,
                                       int cols, int unit_steps) const {
    const auto [output_entry, place] = jobs_per_entry.divide(index);
    const auto [entry, scratch_slice] = scratch_slices.divide(output_entry);
    const int slice = reduces_in_cluster ? slice_of(rank) : scratch_slice;
    int units = units_each + (slice < longer ? 1 : 0);
    TilePosition tile = scheduler(order[place]);
    if (multicast == Multicast::b) tile.row *= 2;
    if (multicast == Multicast::a) tile.col = 2 * tile.col + (rank & 1);
    // Only Triangle has jobs that lie wholly outside. Every role still goes through them, briefly.
    if (Scheduler::kMirrors && tile.row * rows >= m) units = 1;
    if (multicast == Multicast::b) tile.row += (rank & 1);
    return {entry,
            output_entry,
            first_row + tile.row * rows,
            first_col + tile.col * cols,
            (slice * units_each + smaller(slice, longer)) * unit_steps,
            units * unit_steps};
  }
};

/// The problem and the schedule of a tail's own launch.
constexpr Problem problem_of(const Tail& tail, Problem whole) {
  whole.m = tail.m;
  whole.n = tail.n;
  return whole;
}

constexpr Schedule schedule_of(const Tail& tail) {
  return {tail.variant, 1, Reduction::scratch, tail.multicast};
}

}  // namespace mygemm::hopper
