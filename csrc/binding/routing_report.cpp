#include "binding/routing_report.h"

#include <torch/library.h>

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "binding/gpu.h"
#include "binding/routing_table.h"
#include "planner/fusion.h"
#include "planner/names.h"
#include "planner/planner.h"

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
  std::int64_t tuning_hits = 0;
  // Of the latest call. Its plan is looked up only for a report.
  Problem problem;
  Verdict verdict{nullptr, c10::kCPU, {}};
};

struct Counts {
  std::map<Key, Tally> tallies;
  std::int64_t unlisted_calls = 0;
  std::int64_t tuning_hits = 0;
  std::int64_t tuning_misses = 0;
};

struct Ledger {
  std::mutex mutex;
  Counts counts;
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

std::string kernel_of(const Tally& tally) {
  [[maybe_unused]] const auto& [reason, device, options, lookup, microseconds] = tally.verdict;
  if (!options.kernel.empty()) return std::string(options.kernel);
#ifdef MYGEMM_WITH_CUDA
  if (reason == nullptr && device.is_cuda()) {
    const bool decodes_first = tally.problem.quantized() &&
                               !planner::should_fuse(tally.problem, known_gpu(device), options);
    return decodes_first ? "dequantize"
                         : planner::name_of(plan_on_gpu(device, tally.problem, options));
  }
#endif
  return "cpu";
}

/// Of one call. Where nothing was measured, our best plan stands for PyTorch's kernel too.
double microseconds_of(const Tally& tally) {
  if (tally.verdict.microseconds > 0) return tally.verdict.microseconds;
  Problem problem = tally.problem;
  if (problem.empty() || problem.k == 0) return 0;
  const Device device = device_to_plan_for(tally.verdict.device);
  const Options& options = tally.verdict.options;
  if (problem.quantized() && !planner::should_fuse(problem, device, options)) {
    problem.b.quantization = {};
  }
  const std::optional<Plan> plan = planner::try_choose(problem, device, options);
  return plan ? plan->microseconds : 0;
}

Counts read_counts(bool reset) {
  Ledger& ledger = the_ledger();
  const std::lock_guard<std::mutex> lock(ledger.mutex);
  return reset ? std::exchange(ledger.counts, {}) : ledger.counts;
}

/// A schema cannot return records, so each row crosses as a list of words (operator, dtype, layout,
/// kernel, reason), a list of numbers (batch, M, N, K, calls, tuning hits) and its microseconds.
/// The unlisted calls and the tuning file's hits and misses follow.
using Rows =
    std::tuple<std::vector<std::vector<std::string>>, std::vector<std::vector<std::int64_t>>,
               std::vector<double>, std::vector<std::int64_t>>;

Rows read_report(bool reset) {
  const Counts counts = read_counts(reset);
  Rows rows;
  auto& [words, numbers, microseconds, totals] = rows;
  for (const auto& [key, tally] : counts.tallies) {
    const auto& [sizes, dtype, layout, name, reason] = key;
    words.push_back({static_cast<const char*>(name), std::string(name_of(dtype)),
                     std::string(layout.data(), layout.size()), kernel_of(tally),
                     reason == nullptr ? "" : static_cast<const char*>(reason)});
    numbers.push_back({sizes[0], sizes[1], sizes[2], sizes[3], tally.calls, tally.tuning_hits});
    microseconds.push_back(static_cast<double>(tally.calls) * microseconds_of(tally));
  }
  totals = {counts.unlisted_calls, counts.tuning_hits, counts.tuning_misses};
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
  Counts& counts = ledger.counts;
  const int hits = verdict.lookup == Lookup::hit ? 1 : 0;
  counts.tuning_hits += hits;
  if (verdict.lookup == Lookup::miss) ++counts.tuning_misses;
  if (counts.tallies.size() == kCapacity && counts.tallies.count(key) == 0) {
    ++counts.unlisted_calls;
    return;
  }
  Tally& tally = counts.tallies[key];
  ++tally.calls;
  tally.tuning_hits += hits;
  tally.problem = problem;
  tally.verdict = verdict;
}

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  library.def("_routing_report(bool reset) -> (str[][], int[][], float[], int[])", &read_report);
}

}  // namespace mygemm::binding
