#pragma once

#include "kernels/common/launch.h"

namespace mygemm::reduce {

/// Finishes `launch` from its schedule's slices, laid out as partial_sums(launch.problem).
/// An integer product from bytes has such slices for each of its `positions`, one after another,
/// and they are int32.
void launch(const Launch& launch, const void* partials, int positions = 1);

/// The same for a panel of a symmetric or Hermitian product, whose first output lies `below` rows
/// under the diagonal. Each sum on or under the diagonal is finished in its mirror image too, with
/// the C that is there. The other sums are not read.
void launch_mirrored(const Launch& launch, const void* partials, std::int64_t below);

}  // namespace mygemm::reduce
