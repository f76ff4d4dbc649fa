// The tuning file that enable() was given, as routing consults it.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/device.h"
#include "core/options.h"
#include "core/problem.h"
#include "planner/tuning.h"

namespace mygemm::binding {

/// An entry's answer. The other choices are the names of plans.
inline constexpr std::string_view kChoosePyTorch = "pytorch";
inline constexpr std::string_view kChooseByRule = "default";

struct Tuned {
  std::string_view choice;  ///< Valid for good. Empty for a plan that no longer exists.
  double microseconds;      ///< As measured, at the entry's own sizes.
};

/// The entry that serves the product, if the file is for this device. From any thread.
std::optional<Tuned> find_tuned(c10::Device device, const planner::Product& product);

/// Whether a call made now can run the plan that the options name.
bool can_run(c10::Device device, const Problem& problem, const Options& options);

/// The device to plan for where none of our plans may run. A CPU, which only tests route, and a GPU
/// that the library has no code for borrow an H100's plans.
Device device_to_plan_for(c10::Device device);

}  // namespace mygemm::binding
