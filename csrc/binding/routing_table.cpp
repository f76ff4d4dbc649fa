#include "binding/routing_table.h"

#include <torch/library.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "binding/gpu.h"
#include "planner/gpus.h"
#include "planner/planner.h"

namespace mygemm::binding {
namespace {

struct TuningTable {
  std::mutex mutex;
  std::vector<std::int64_t> devices;  ///< The CPU's index is -1.
  planner::NearestRows nearest;
  std::vector<Tuned> entries;
  /// Only ever added to, so that a call or a report may outlast the file that named its plan.
  std::set<std::string> choices;
};

/// Never destroyed, since a thread may still multiply while the process exits.
TuningTable& the_table() {
  static auto* const table = new TuningTable;
  return *table;
}

bool is_known_choice(const std::string& choice) {
  if (choice == kChoosePyTorch || choice == kChooseByRule) return true;
  try {
    planner::check_kernel_name(choice);
    return true;
  } catch (const std::invalid_argument&) {
    return false;
  }
}

/// As the library spells it.
std::string checked_kind(const std::string& name) {
  try {
    return planner::name_of(planner::parse_kind(name));
  } catch (const std::invalid_argument& refusal) {
    C10_THROW_ERROR(ValueError, refusal.what());
  }
}

/// Each entry has a kind, four sizes, a choice and a time.
void use_tuning(std::vector<std::int64_t> devices, const std::vector<std::string>& kinds,
                const std::vector<std::int64_t>& sizes, const std::vector<std::string>& choices,
                const std::vector<double>& microseconds) {
  planner::NearestRows nearest;
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    const auto size = [&](std::size_t which) { return sizes.at(4 * i + which); };
    nearest.add({planner::parse_kind(kinds[i]), size(0), size(1), size(2), size(3)},
                static_cast<int>(i));
  }
  TuningTable& table = the_table();
  const std::lock_guard<std::mutex> lock(table.mutex);
  std::vector<Tuned> entries;
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    entries.push_back({*table.choices.insert(choices.at(i)).first, microseconds.at(i)});
  }
  table.devices = std::move(devices);
  table.nearest = std::move(nearest);
  table.entries = std::move(entries);
}

}  // namespace

std::optional<Tuned> find_tuned(c10::Device device, const planner::Product& product) {
  TuningTable& table = the_table();
  const std::lock_guard<std::mutex> lock(table.mutex);
  const std::vector<std::int64_t>& devices = table.devices;
  if (std::find(devices.begin(), devices.end(), device.index()) == devices.end()) {
    return std::nullopt;
  }
  const int index = table.nearest.find(product);
  if (index == planner::NearestRows::kNone) return std::nullopt;
  return table.entries[index];
}

bool can_run(c10::Device device, const Problem& problem, const Options& options) {
#ifdef MYGEMM_WITH_CUDA
  if (device.is_cuda()) return can_run_on_gpu(device, problem, options);
#endif
  return planner::try_choose(problem, device_to_plan_for(device), options).has_value();
}

Device device_to_plan_for([[maybe_unused]] c10::Device device) {
#ifdef MYGEMM_WITH_CUDA
  if (device.is_cuda() && known_gpu(device).capability != 0) return describe_gpu(device);
#endif
  return planner::h100();
}

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  library.def("_checked_kind(str name) -> str", &checked_kind);
  library.def("_is_known_choice(str choice) -> bool", &is_known_choice);
  library.def(
      "_use_tuning(int[] devices, str[] kinds, int[] sizes, str[] choices, float[] microseconds) "
      "-> ()",
      &use_tuning);
}

}  // namespace mygemm::binding
