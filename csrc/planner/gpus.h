// What a GPU's capability does not tell about it, and the GPU that the planner was fitted on.
#pragma once

#include <string_view>

#include "core/device.h"

namespace mygemm::planner {

/// Completes what the driver reports of a device, given the name that it sells under.
Device identify(Device reported, std::string_view name);

/// An H100 80GB HBM3, as its driver describes it.
constexpr Device h100() {
  Device device;
  device.capability = device.code_capability = 90;
  device.has_wgmma = device.measured = true;
  device.sm_count = 132;
  device.max_threads_per_sm = 2048;
  device.shared_bytes_per_block = 232448;
  device.shared_bytes_per_sm = 233472;
  device.clock_ghz = 1.98;
  device.memory_gb_per_s = 3352;
  device.resident_clusters = {0, 132, 66, 39, 30, 22, 17, 15, 15};
  return device;
}

/// The same chip with faster memory, on which the planner's timings were taken.
constexpr Device h200() {
  Device device = h100();
  device.memory_gb_per_s = 4814;
  return device;
}

}  // namespace mygemm::planner
