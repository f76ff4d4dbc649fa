// Brings small operands into L2 at the start of a kernel, even while the previous one still runs.
//
// A short product would otherwise wait for memory once for each step of K. The grid shares the work
// out by address: if each block asked for its own tiles, the repeated requests would cost more than
// they save.
#pragma once

#include <cstdint>

#include "core/math.h"
#include "kernels/launch.h"
#include "layout/lines.h"
#include "ptx/prefetch.cuh"

namespace mygemm {

class Warmup {
 public:
  static Warmup of(const Launch& launch) {
    Warmup warmup;
    if (launch.problem.k == 0) return warmup;
    warmup.a_ = span_of(launch.operands.a, layout::lines_of_a(launch.problem));
    warmup.b_ = span_of(launch.operands.b, layout::lines_of_b(launch.problem));
    return warmup;
  }

  /// Each thread makes at most one request for each operand, so a small grid leaves some of it out.
  template <int kThreads>
  MYGEMM_DEVICE void start() const {
    const std::int64_t offset = (std::int64_t{blockIdx.x} * kThreads + threadIdx.x) * kRequestBytes;
    if (offset < a_.bytes) ptx::prefetch_to_l2(a_.first + offset);
    if (offset < b_.bytes) ptx::prefetch_to_l2(b_.first + offset);
  }

 private:
  static constexpr int kRequestBytes = 128;
  static constexpr std::int64_t kMostBytes = 2 << 20;

  struct Span {
    const char* first = nullptr;
    int bytes = 0;
  };

  /// Empty for an operand that is large, or mostly gaps.
  static Span span_of(const void* data, const layout::Lines& lines) {
    const std::int64_t span = lines.span();
    if (span > kMostBytes / lines.element_bytes ||
        span / 2 / lines.entries / lines.count > lines.length)
      return {};
    return {static_cast<const char*>(data), static_cast<int>(span) * lines.element_bytes};
  }

  Span a_;
  Span b_;
};

}  // namespace mygemm
