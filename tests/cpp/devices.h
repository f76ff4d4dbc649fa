// GPUs as the planner would see them, from their data sheets.
#pragma once

#include <cstdint>
#include <ostream>
#include <string_view>

#include "core/device.h"
#include "core/math.h"
#include "planner/gpus.h"

namespace mygemm::test {

struct Gpu {
  std::string_view name;
  Device device;
};

inline std::ostream& operator<<(std::ostream& stream, const Gpu& gpu) { return stream << gpu.name; }

constexpr Device model(int capability, int sms, int threads_per_sm, int shared_kib,
                       double clock_ghz, double memory_gb_per_s) {
  Device device;
  device.capability = device.code_capability = capability;
  device.sm_count = sms;
  device.max_threads_per_sm = threads_per_sm;
  device.shared_bytes_per_sm = 1024 * shared_kib;
  // From 8.0 on, the driver keeps 1 KiB for each block.
  device.shared_bytes_per_block = 1024 * (capability >= 80 ? shared_kib - 1 : shared_kib);
  device.clock_ghz = clock_ghz;
  device.memory_gb_per_s = memory_gb_per_s;
  device.fp64_slowdown = capability == 80 || capability == 100 ? 2 : capability == 75 ? 32 : 64;
  return device;
}

/// An H100 that runs a library of portable code for `code_capability`.
constexpr Device h100_running(int code_capability) {
  Device device = planner::h100();
  device.code_capability = code_capability;
  device.has_wgmma = false;
  device.resident_clusters = {};
  return device;
}

/// `device` when the caller keeps all but `sms` of its SMs for other work.
constexpr Device carved_to(Device device, int sms) {
  device.sm_count = sms;
  for (int size = 1; size <= kMaxClusterSize; ++size) {
    device.resident_clusters[size] = smaller(device.resident_clusters[size], sms / size);
  }
  return device;
}

inline constexpr Device kT4 = model(75, 40, 1024, 64, 1.59, 320);
inline constexpr Device kA100 = model(80, 108, 2048, 164, 1.41, 2039);
inline constexpr Device kH100 = planner::h100();

inline constexpr Gpu kGpus[] = {
    {"T4", kT4},
    {"A100", kA100},
    {"RTX_3090", model(86, 82, 1536, 100, 1.70, 936)},
    {"RTX_4090", model(89, 128, 1536, 100, 2.52, 1008)},
    {"H100", kH100},
    {"B200", model(100, 148, 2048, 228, 1.97, 8000)},
    {"RTX_5090", model(120, 170, 1536, 100, 2.41, 1792)},
    {"H100_with_compute_75", h100_running(75)},
    {"H100_with_compute_80", h100_running(80)},
};

}  // namespace mygemm::test
