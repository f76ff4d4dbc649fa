// What the rest of the binding needs from the CUDA backend. Defined under MYGEMM_WITH_CUDA only.
#pragma once

#include <c10/core/Device.h>

#include "core/device.h"

namespace mygemm::binding {

/// The GPU as the planner would see it in a call made now.
Device describe_gpu(c10::Device device);

}  // namespace mygemm::binding
