#include "planner/gpus.h"

#include <algorithm>
#include <initializer_list>

namespace mygemm::planner {
namespace {

bool holds_any(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [name](std::string_view part) { return name.find(part) != name.npos; });
}

/// The small Turing chips run Tensor Core instructions on their float16 units.
bool lacks_tensor_cores(std::string_view name) {
  return holds_any(name, {"GTX 16", "MX450", "MX550", " T400", " T500", " T550", " T600", " T1000",
                          " T1200", " T2000", "CMP 30HX"});
}

}  // namespace

Device identify(Device reported, std::string_view name) {
  Device device = reported;
  if (device.capability == 90) {
    device.measured = holds_any(name, {"H100", "H200", "H800"});  // The GH200 among them.
    // An H20's 78 SMs reach 148 TFLOP/s, where an H100's 132 reach 989.
    if (!device.measured && holds_any(name, {"H20"})) device.tensor_slowdown = 4;
  }
  if (device.capability == 75 && lacks_tensor_cores(name)) device.tensor_slowdown = 16;
  // A GPU that shares the host's memory may report neither. These are a small one's.
  if (device.memory_gb_per_s <= 0) device.memory_gb_per_s = 100;
  if (device.clock_ghz <= 0) device.clock_ghz = 1;
  device.fp64_slowdown = std::max(device.fp64_slowdown, 2);
  return device;
}

}  // namespace mygemm::planner
