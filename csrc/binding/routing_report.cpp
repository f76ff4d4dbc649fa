#include "binding/routing_report.h"

#include <torch/library.h>

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "binding/gpu.h"
#include "planner/fusion.h"
#include "planner/names.h"

namespace mygemm::binding {
namespace {

/// Bounds the memory of a server whose shapes never repeat.
constexpr std::size_t kCapacity = 4096;

using Sizes = std::array<std::int64_t, 4>;
using Layout = std::array<char, 2>;
/// The sizes, dtype, layout, operator and reason. Literals are compared by address.
using Key = std::tuple<Sizes, DType, Layout, const void*, const void*>;

struct Tally {
  std::int64_t calls = 0;
  // Of the latest call. Its plan is looked up only for a report.
  Problem problem;
  Verdict verdict{nullptr, c10::kCPU, {}};
};

struct Ledger {
  std::mutex mutex;
  std::map<Key, Tally> tallies;
  std::int64_t unlisted_calls = 0;
};

/// Never destroyed, since a thread may still multiply while the process exits.
Ledger& the_ledger() {
  static auto* const ledger = new Ledger;
  return *ledger;
}

char order_of(const Matrix& matrix) {
  if (matrix.strides.col == 1) return 'n';
  return matrix.strides.row == 1 ? 't' : 's';
}

std::string kernel_of([[maybe_unused]] const Tally& tally) {
#ifdef MYGEMM_WITH_CUDA
  const auto& [reason, device, options] = tally.verdict;
  if (reason == nullptr && device.is_cuda()) {
    const bool decodes_first = tally.problem.quantized() &&
                               !planner::should_fuse(tally.problem, known_gpu(device), options);
    return decodes_first ? "dequantize"
                         : planner::name_of(plan_on_gpu(device, tally.problem, options));
  }
#endif
  return "cpu";
}

/// A schema cannot return records, so each row crosses as a list of words (operator, dtype, layout,
/// kernel, reason) and a list of numbers (batch, M, N, K, calls). The unlisted calls follow.
using Rows = std::tuple<std::vector<std::vector<std::string>>,
                        std::vector<std::vector<std::int64_t>>, std::int64_t>;

Rows read_report(bool reset) {
  Ledger& ledger = the_ledger();
  const std::lock_guard<std::mutex> lock(ledger.mutex);
  Rows rows{{}, {}, ledger.unlisted_calls};
  for (const auto& [key, tally] : ledger.tallies) {
    const auto& [sizes, dtype, layout, name, reason] = key;
    std::get<0>(rows).push_back({static_cast<const char*>(name), std::string(name_of(dtype)),
                                 std::string(layout.data(), layout.size()), kernel_of(tally),
                                 reason == nullptr ? "" : static_cast<const char*>(reason)});
    std::get<1>(rows).push_back({sizes[0], sizes[1], sizes[2], sizes[3], tally.calls});
  }
  if (reset) {
    ledger.tallies.clear();
    ledger.unlisted_calls = 0;
  }
  return rows;
}

}  // namespace

void record_verdict(const char* name, const Problem& problem, const Verdict& verdict) {
  const Key key{{problem.batch, problem.m, problem.n, problem.k},
                problem.dtype(),
                {order_of(problem.a), order_of(problem.b)},
                name,
                verdict.reason};
  Ledger& ledger = the_ledger();
  const std::lock_guard<std::mutex> lock(ledger.mutex);
  if (ledger.tallies.size() == kCapacity && ledger.tallies.count(key) == 0) {
    ++ledger.unlisted_calls;
    return;
  }
  Tally& tally = ledger.tallies[key];
  ++tally.calls;
  tally.problem = problem;
  tally.verdict = verdict;
}

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  library.def("_routing_report(bool reset) -> (str[][], int[][], int)", &read_report);
}

}  // namespace mygemm::binding
