#pragma once

#include "kernels/common/launch.h"

namespace mygemm::reduce {

/// Finishes `launch` from its schedule's slices, laid out as partial_sums(launch.problem).
/// An integer product from bytes has such slices for each of its `positions`, one after another,
/// and they are int32.
void launch(const Launch& launch, const void* partials, int positions = 1);

}  // namespace mygemm::reduce
