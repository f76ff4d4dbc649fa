// What the planner and the launchers may know about a GPU.
#pragma once

#include <array>

namespace mygemm {

/// The largest cluster that every GPU with clusters can launch.
inline constexpr int kMaxClusterSize = 8;

struct Device {
  int capability = 0;  ///< 10 * major + minor
  /// The capability that the portable kernels running on this GPU were compiled for. It is lower
  /// than `capability` when the driver translates older PTX, and it decides which instructions
  /// those kernels contain.
  int code_capability = 0;
  bool has_wgmma = false;  ///< Capability 9.0 exactly, and sm_90a code is in the library.
  int sm_count = 0;        ///< Less any that the caller keeps free for other work.
  int max_threads_per_sm = 0;
  int shared_bytes_per_block = 0;  ///< With the opt-in beyond 48 KB.
  int shared_bytes_per_sm = 0;
  double clock_ghz = 0;
  double memory_gb_per_s = 0;
  int fp64_slowdown = 2;       ///< Of its CUDA cores, against float32.
  double tensor_slowdown = 1;  ///< Of its Tensor Cores, against others of its capability.
  bool measured = false;       ///< The cost model and the routing rule were made on this chip.
  /// By cluster size: how many clusters run at once when each block fills an SM. A cluster cannot
  /// span two groups of SMs, so this can be less than sm_count / size. Zeros without has_wgmma.
  std::array<int, kMaxClusterSize + 1> resident_clusters{};

  constexpr bool has_dependent_launch() const { return code_capability >= 90; }
};

}  // namespace mygemm
