// The terms that the families' cost functions share.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "core/device.h"
#include "core/plan.h"
#include "core/problem.h"
#include "layout/lines.h"
#include "planner/constants.h"

namespace mygemm::planner {

template <class T>
constexpr double real(T value) {
  return static_cast<double>(value);
}

inline double ceil_ratio(double value, double divisor) { return std::ceil(value / divisor); }

inline double cycles_to_us(double cycles, const Device& device) {
  return cycles / (device.clock_ghz * 1e3);
}

inline double bytes_to_us(double bytes, const Device& device) {
  return bytes / (device.memory_gb_per_s * 1e3);
}

/// The time of work that several resources limit at once: the longest, and more if others are near.
inline double overlapped(std::initializer_list<double> times, double norm) {
  const double longest = std::max(times);
  if (longest == 0) return 0;
  double sum = 0;
  for (const double time : times) sum += std::pow(time / longest, norm);
  return longest * std::pow(sum, 1 / norm);
}

inline double bytes_of(const layout::Lines& lines) {
  return real(lines.entries) * real(lines.count) * real(lines.length) * lines.element_bytes;
}

/// The share of `bytes` that does not stay in L2 from one kernel to the next.
inline double evicted(double bytes, const MemoryConstants& memory) {
  return 1 - 1 / (1 + std::pow(bytes / 1e6 / memory.l2_megabytes, 4));
}

/// What reading each operand once takes from memory.
inline double read_bytes(const Problem& problem, const MemoryConstants& memory) {
  if (problem.k == 0) return 0;
  const double a = bytes_of(layout::lines_of_a(problem));
  const double b = bytes_of(layout::lines_of_b(problem));
  const double packed = (problem.a.just_packed ? a : 0) + (problem.b.just_packed ? b : 0);
  return a + b - packed * (1 - evicted(packed, memory)) * (1 - memory.cached_read);
}

/// That, and writing D, which costs `writes` times the usual.
inline double memory_us(const Problem& problem, const Schedule& schedule, const Device& device,
                        const MemoryConstants& memory, double writes = 1) {
  const double output =
      real(problem.batch) * real(problem.m) * real(problem.n) * size_of(problem.d.dtype);
  const double write_slowdown =
      schedule.reduces_in_scratch()
          ? schedule.splits * memory.partial_sum_slowdown
          : memory.cached_write +
                evicted(output, memory) * (memory.write_slowdown - memory.cached_write);
  return bytes_to_us(
      read_bytes(problem, memory) * memory.read_slowdown + output * writes * write_slowdown,
      device);
}

inline double l2_us(double bytes, const Device& device, const MemoryConstants& memory) {
  return cycles_to_us(bytes / 1024 / device.sm_count * memory.l2_per_kilobyte, device);
}

/// A grid of equal blocks, which an SM runs `resident` at a time.
struct Blocks {
  double count;
  double resident;
  double busy;     ///< Cycles for which a block keeps its SM from others' work.
  double latency;  ///< Cycles that a block takes alone.

  double microseconds(const Device& device, const MemoryConstants& memory) const {
    const double per_sm = ceil_ratio(count, device.sm_count);
    const double cycles =
        overlapped({per_sm * busy, ceil_ratio(per_sm, resident) * latency}, memory.overlap);
    const bool late = 2 * count > resident * device.sm_count;
    return cycles_to_us(cycles, device) + (late ? memory.late_start_us : 0);
  }
};

}  // namespace mygemm::planner
