#include "binding/routing_recorder.h"

#include <ATen/EmptyTensor.h>
#include <torch/library.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "binding/routing_table.h"
#include "binding/settings.h"

namespace mygemm::binding {
namespace {

/// More than any time limit that one would wait for could tune.
constexpr std::size_t kMostRecorded = 4096;

struct Recorded {
  c10::Device device;
  Sighting sighting;
  std::vector<at::Tensor> outlines;  ///< Of A, B, D and any C, on Meta.
  std::int64_t calls = 0;
  std::vector<planner::Candidate> plans{};

  double microseconds() const {
    return static_cast<double>(calls) * plans.front().plan.microseconds;
  }
};

struct Recorder {
  using Products = std::map<std::pair<c10::DeviceIndex, planner::Product>, Recorded>;

  std::mutex mutex;
  Products products;
};

/// Never destroyed, since a thread may still multiply while the process exits.
Recorder& the_recorder() {
  static auto* const recorder = new Recorder;
  return *recorder;
}

thread_local std::optional<Trial> the_trial;

void set_trial(const std::optional<std::string>& choice, const std::string& precision) {
  the_trial = choice ? std::optional(Trial{*choice, precision}) : std::nullopt;
}

/// Its storage offset is 1 if the matrix is not aligned.
at::Tensor outline_of(c10::IntArrayRef sizes, c10::IntArrayRef strides, at::ScalarType dtype,
                      const Matrix& matrix) {
  at::Tensor outline(at::detail::empty_strided_meta(sizes, strides, dtype));
  outline.unsafeGetTensorImpl()->set_storage_offset(matrix.aligned ? 0 : 1);
  return outline;
}

std::vector<at::Tensor> outlines_of(const Call& call, const Problem& problem) {
  const auto like = [](const at::Tensor& tensor, const Matrix& matrix) {
    return outline_of(tensor.sizes(), tensor.strides(), tensor.scalar_type(), matrix);
  };
  const std::int64_t sizes[] = {problem.batch, problem.m, problem.n};
  const auto& [entry_stride, row_stride, col_stride] = problem.d.strides;
  const std::int64_t strides[] = {entry_stride, row_stride, col_stride};
  const std::size_t first = call.a.dim() == 3 ? 0 : 1;
  std::vector<at::Tensor> outlines = {
      like(call.a, problem.a), like(call.b, problem.b),
      outline_of(c10::IntArrayRef(sizes).slice(first), c10::IntArrayRef(strides).slice(first),
                 call.out_dtype(), problem.d)};
  if (problem.has_c) outlines.push_back(like(call.c, problem.c));
  return outlines;
}

/// The most time first. But a product that an earlier one's entry would serve waits until the rest
/// have had their turn, so that a step of many token counts does not spend the limit on one layer.
std::vector<const Recorded*> in_order_of_worth(const Recorder::Products& products) {
  std::vector<const Recorded*> by_time;
  for (const auto& [key, recorded] : products) by_time.push_back(&recorded);
  std::stable_sort(by_time.begin(), by_time.end(), [](const Recorded* left, const Recorded* right) {
    return left->microseconds() > right->microseconds();
  });
  std::vector<const Recorded*> first;
  std::vector<const Recorded*> later;
  planner::NearestRows served;
  for (const Recorded* recorded : by_time) {
    const bool is_new = served.find(recorded->sighting.product) == planner::NearestRows::kNone;
    if (is_new) served.add(recorded->sighting.product, 0);
    (is_new ? first : later).push_back(recorded);
  }
  first.insert(first.end(), later.begin(), later.end());
  return first;
}

/// For each product: words (kind, precision, plans), numbers (device, batch, M, N, K, calls,
/// has_rival, routed_by_rule), the first plan's estimated microseconds, and the outlines.
using RecordedColumns =
    std::tuple<std::vector<std::vector<std::string>>, std::vector<std::vector<std::int64_t>>,
               std::vector<double>, std::vector<std::vector<at::Tensor>>>;

/// With no plans asked for, the products are only forgotten.
RecordedColumns take_recorded(std::int64_t plans_each) {
  Recorder::Products products;
  {
    Recorder& recorder = the_recorder();
    const std::lock_guard<std::mutex> lock(recorder.mutex);
    products.swap(recorder.products);
  }
  if (plans_each <= 0) return {};
  for (auto& [key, recorded] : products) {
    Options options;
    options.precision = recorded.sighting.precision;
    recorded.plans = planner::plans_worth_timing(
        recorded.sighting.problem, device_to_plan_for(recorded.device), options, plans_each);
  }
  RecordedColumns columns;
  auto& [words, numbers, microseconds, outlines] = columns;
  for (const Recorded* recorded : in_order_of_worth(products)) {
    const auto& [product, problem, precision, has_rival, routed_by_rule] = recorded->sighting;
    words.push_back({planner::name_of(product.kind), std::string(keyword_for(precision))});
    for (const planner::Candidate& plan : recorded->plans) words.back().push_back(plan.name);
    numbers.push_back({recorded->device.index(), product.batch, product.m, product.n, product.k,
                       recorded->calls, has_rival, routed_by_rule});
    microseconds.push_back(recorded->plans.front().plan.microseconds);
    outlines.push_back(recorded->outlines);
  }
  return columns;
}

}  // namespace

void record_product(const Call& call, const Sighting& sighting) {
  const c10::Device device = call.a.device();
  const std::pair key(device.index(), sighting.product);
  Recorder& recorder = the_recorder();
  const std::lock_guard<std::mutex> lock(recorder.mutex);
  auto found = recorder.products.find(key);
  if (found == recorder.products.end()) {
    if (recorder.products.size() == kMostRecorded) return;
    Recorded recorded{device, sighting, outlines_of(call, sighting.problem)};
    found = recorder.products.emplace(key, std::move(recorded)).first;
  }
  ++found->second.calls;
}

const std::optional<Trial>& current_trial() { return the_trial; }

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  library.def("_take_recorded(int plans_each) -> (str[][], int[][], float[], Tensor[][])",
              &take_recorded);
  library.def("_set_trial(str? choice, str precision) -> ()", &set_trial);
}

}  // namespace mygemm::binding
