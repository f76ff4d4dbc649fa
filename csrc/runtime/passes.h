// Enqueues the steps of a layer that are no products, on the current device.
#pragma once

#include <cuda_runtime_api.h>

#include "core/device.h"
#include "core/passes.h"

namespace mygemm::runtime {

/// `Step` is one of those in core/passes.h.
template <class Step>
void run_step(const Step& step, const Device& device, cudaStream_t stream);

}  // namespace mygemm::runtime
