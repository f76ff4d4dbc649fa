// The terms that the cost functions share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "core/device.h"
#include "core/plan.h"
#include "core/problem.h"
#include "layout/lines.h"
#include "planner/cost/constants.h"

namespace mygemm::planner {

template <class T>
constexpr double real(T value) {
  return static_cast<double>(value);
}

template <class T>
float octaves(T value) {
  return std::log2(static_cast<float>(value));
}

inline double ceil_ratio(double value, double divisor) { return std::ceil(value / divisor); }

inline double cycles_to_us(double cycles, const Device& device) {
  return cycles / (device.clock_ghz * 1e3);
}

inline double bytes_to_us(double bytes, const Device& device) {
  return bytes / (device.memory_gb_per_s * 1e3);
}

/// The time of work that several resources limit at once: the longest, and more if others are near.
template <class... Times>
double overlapped(Times... times) {
  return std::sqrt(((times * times) + ...));
}

/// The same, where deep queues keep the resources from waiting for each other.
template <class... Times>
double well_overlapped(Times... times) {
  return std::cbrt(((times * times * times) + ...));
}

inline double outputs_of(const Problem& problem) {
  return real(problem.batch) * real(problem.m) * real(problem.n);
}

/// From `cached` for few `bytes` to `usual` for so many that they do not stay in L2.
inline double slowdown_for(double bytes, double cached, double usual,
                           const MemoryConstants& memory) {
  const double filled = bytes / 1e6 / memory.l2_megabytes;
  return usual + (cached - usual) / (1 + filled * filled * filled * filled);
}

/// Reading an operand of so many bytes once.
inline double read_us(const Matrix& operand, double bytes, const Device& device,
                      const MemoryConstants& memory) {
  return bytes_to_us(bytes, device) *
         (operand.just_packed
              ? slowdown_for(bytes, memory.cached_read, memory.read_slowdown, memory)
              : memory.read_slowdown);
}

/// The share of D's lines that start inside a 32-byte sector. L2 is slow to write part of one.
inline double straddling_share(const layout::Lines& d) {
  constexpr std::int64_t kSectorBytes = 32;
  return d.aligned ? 1 - real(std::gcd(d.pitch * d.element_bytes, kSectorBytes)) / kSectorBytes : 1;
}

/// Writing D, or its slices, in runs of `run` elements, of which a share is `straddling`.
inline double write_us(const Problem& problem, const Schedule& schedule, double run,
                       double straddling, const Device& device, const MemoryConstants& memory) {
  const int element_bytes = size_of(problem.d.dtype);
  const double bytes = outputs_of(problem) * schedule.scratch_slices() * element_bytes;
  return bytes_to_us(bytes, device) *
         slowdown_for(bytes, memory.cached_write, memory.write_slowdown, memory) *
         (1 + straddling * memory.line_end_bytes / std::max(run * element_bytes, 32.0));
}

inline double l2_us(double bytes, const Device& device, const MemoryConstants& memory) {
  return cycles_to_us(bytes / 1024 / device.sm_count * memory.l2_kilobyte, device);
}

/// What the power limit adds to a kernel that multiplies for `busy_us`, and loads so many bytes.
inline double throttling_us(double busy_us, double bytes, const Device& device,
                            const MemoryConstants& memory) {
  constexpr double kHalfwayUs = 30;  // Shorter products seldom follow each other that closely.
  return cycles_to_us(bytes / 128 / device.sm_count * memory.throttled_line, device) * busy_us *
         busy_us / (busy_us * busy_us + kHalfwayUs * kHalfwayUs);
}

}  // namespace mygemm::planner
