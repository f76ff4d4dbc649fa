// Running totals across a warp.
#pragma once

#include "core/macros.h"
#include "kernels/launch.h"

namespace mygemm {

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

/// `combine` of the values of all lanes up to the caller's own.
template <class Combine>
MYGEMM_DEVICE int scan(int value, int lane, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int before = __shfl_up_sync(kAllLanes, value, distance);
    if (lane >= distance) value = combine(before, value);
  }
  return value;
}

MYGEMM_DEVICE int running_sum(int value, int lane) {
  return scan(value, lane, [](int left, int right) { return left + right; });
}

MYGEMM_DEVICE int of_last_lane(int value) { return __shfl_sync(kAllLanes, value, kWarpSize - 1); }

}  // namespace mygemm
