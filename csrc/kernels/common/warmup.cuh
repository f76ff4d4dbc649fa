// Brings the start of the operands into L2 with a kernel's first instructions.
//
// Memory then works through the kernel's set-up, and a short product waits for it once rather than
// once for every few steps of K. The grid shares the work out by address: if each block asked for
// its own tiles, the repeated requests would cost more than they save.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/math.h"
#include "kernels/launch.h"
#include "layout/divisor.h"
#include "layout/lines.h"
#include "layout/weight.h"
#include "ptx/prefetch.cuh"

namespace mygemm {

class Warmup {
 public:
  static Warmup of(const Launch& launch) {
    const Problem& problem = launch.problem;
    Warmup warmup;
    // The host cannot know which groups are empty.
    if (problem.k == 0 || problem.grouped()) return warmup;
    const auto stored = [&](const Matrix& matrix, const layout::Lines& lines) {
      if (!matrix.is_quantized()) return lines;
      return layout::Weight::of(matrix.quantization, 1, lines.extent(), problem.k).data;
    };
    const layout::Lines a = stored(problem.a, layout::lines_of_a(problem));
    const layout::Lines b = stored(problem.b, layout::lines_of_b(problem));
    const double share = smaller(kMostRequests / (requests_for(a) + requests_for(b)), 1.0);
    if (!problem.a.just_packed) warmup.a_ = start_of(launch.operands.a, a, share);
    if (!problem.b.just_packed) warmup.b_ = start_of(launch.operands.b, b, share);
    return warmup;
  }

  /// For a block's first kThreads. Each makes at most one request for each operand, so a small grid
  /// leaves some out.
  template <int kThreads>
  MYGEMM_DEVICE void start() const {
    if (blockIdx.x > kMostRequests / kThreads) return;
    a_.prefetch(static_cast<int>(blockIdx.x * kThreads + threadIdx.x));
    b_.prefetch(static_cast<int>(blockIdx.x * kThreads + threadIdx.x));
  }

 private:
  static constexpr int kRequestBytes = 128;
  /// About what memory delivers during a set-up. More would delay the first loads.
  static constexpr int kMostRequests = (2 << 20) / kRequestBytes;

  /// The same number of bytes from the start of each of some lines.
  struct Part {
    const char* first = nullptr;
    int pitch = 0;
    int requests = 0;
    layout::Divisor requests_per_line{};

    MYGEMM_DEVICE void prefetch(int request) const {
      const auto [line, place] = requests_per_line.divide(request);
      if (request < requests)
        ptx::prefetch_to_l2(first + std::int64_t{line} * pitch + place * kRequestBytes);
    }
  };

  static double requests_for(const layout::Lines& lines) { return lines.bytes() / kRequestBytes; }

  /// About that share of an operand, from the start of K.
  static Part start_of(const void* data, const layout::Lines& lines, double share) {
    const char* first = static_cast<const char*>(data);
    const auto wanted = static_cast<int>(std::ceil(share * requests_for(lines)));
    const std::int64_t pitch = lines.pitch * lines.element_bytes;
    if (!lines.dense() || pitch > kMaxExtent) return {};
    const bool is_one_run = lines.span() == lines.entries * lines.count * lines.length;
    if (is_one_run && (share == 1 || lines.entries > 1 || pitch < 4 * kRequestBytes)) {
      return {first, kRequestBytes, wanted, layout::Divisor::of(1)};
    }
    std::int64_t per_line = ceil_div(lines.length * lines.element_bytes, kRequestBytes);
    if (lines.major == layout::Major::k) {
      per_line = smaller(per_line, larger<std::int64_t>(wanted / lines.count, 2));
    }
    return {first, static_cast<int>(pitch),
            static_cast<int>(smaller<std::int64_t>(wanted, per_line * lines.count)),
            layout::Divisor::of(per_line)};
  }

  Part a_;
  Part b_;
};

}  // namespace mygemm
