// Stands in for kernels/common/launch_kernel.cuh: the grid has finished when the launch returns.
#pragma once

#include <cstdint>

#include "kernels/launch.h"
#include "machine.h"

namespace mygemm {

struct Grid {
  std::int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

template <auto kKernel, class Arguments>
void launch_kernel(const Grid& grid, const Queue& queue, const Arguments& arguments) {
  if (grid.blocks > kMaxExtent) emulation::fail("too many blocks");
  if (grid.shared_bytes > queue.device.shared_bytes_per_block) {
    emulation::fail("too much shared memory");
  }
  emulation::run_grid(
      {static_cast<unsigned>(grid.blocks), static_cast<unsigned>(grid.threads),
       static_cast<std::size_t>(grid.shared_bytes)},
      [](const void* bytes) { kKernel(*static_cast<const Arguments*>(bytes)); }, &arguments);
}

}  // namespace mygemm
