// What only the loaded device code can tell about the current device.
#pragma once

#include <cuda_runtime_api.h>

namespace mygemm::runtime {

/// The capability that the code chosen for this device was compiled for; 0 if there is none.
int probe_code_capability();

/// How many clusters run at once when each block takes `shared_bytes`.
int probe_resident_clusters(int cluster_size, int shared_bytes);

/// The architectures in this build, such as "7.5, 9.0".
const char* built_architectures();

}  // namespace mygemm::runtime
