// `python -m benchmarks.fit` rewrites the numbers here. Keep the lines in the order of constants.h.
#include "planner/constants.h"

namespace mygemm::planner {
namespace {

constexpr Constants fitted() {
  Constants c{};

  c.memory.read_slowdown = 1;
  c.memory.write_slowdown = 1.1;
  c.memory.partial_sum_slowdown = 1.154;
  c.memory.l2_per_kilobyte = 29.27;
  c.memory.late_start_us = 0.7389;
  c.memory.overlap = 2.257;

  c.scratch.pack_us = 1.879;
  c.scratch.gather_us = 1.495;
  c.scratch.short_line_bytes = 4.114;
  c.scratch.pack_slowdown = 1.016;
  c.scratch.gather_slowdown = 27.4;
  c.scratch.reduce_us = 1.343;
  c.scratch.reduce_slowdown = 1.369;
  c.scratch.reduce_us_per_slice = 0.0462;

  c.naive.start_us = 1.64;
  c.naive.step = 14.46;
  c.naive.strided_step = 6.743;
  c.naive.step_latency = 92.98;
  c.naive.miss_latency = 461.8;
  c.naive.block = 366.2;

  c.tiled.start_us = 0.3385;
  c.tiled.multiply = 0.956;
  c.tiled.fragment = 0.00271;
  c.tiled.copy = 0.01579;
  c.tiled.gather = 0.03017;
  c.tiled.step_latency = 93.68;
  c.tiled.ragged_latency = 82.09;
  c.tiled.gather_latency = 2.519;
  c.tiled.warps_to_saturate = 6.444;
  c.tiled.store = 0.08885;
  c.tiled.odd_store = 0.22;
  c.tiled.odd_write_slowdown = 1.927;
  c.tiled.store_latency = 55.46;
  c.tiled.block_latency = 3066;

  c.wmma.start_us = 2.317;
  c.wmma.multiply = 0.95;
  c.wmma.fragment = 0.008526;
  c.wmma.copy = 0.004788;
  c.wmma.gather = 0.1932;
  c.wmma.step_latency = 295.5;
  c.wmma.ragged_latency = 194;
  c.wmma.gather_latency = 19.94;
  c.wmma.warps_to_saturate = 4.807;
  c.wmma.store = 0.156;
  c.wmma.odd_store = 0.156;
  c.wmma.odd_write_slowdown = 1.606;
  c.wmma.store_latency = 31.99;
  c.wmma.block_latency = 894.8;

  c.mma.start_us = 1.463;
  c.mma.multiply = 0.95;
  c.mma.fragment = 0.0009342;
  c.mma.copy = 0.001381;
  c.mma.gather = 0.1774;
  c.mma.step_latency = 143.1;
  c.mma.ragged_latency = 782.4;
  c.mma.gather_latency = 63.23;
  c.mma.warps_to_saturate = 5.666;
  c.mma.store = 0.2581;
  c.mma.odd_store = 0.6283;
  c.mma.odd_write_slowdown = 1;
  c.mma.store_latency = 62.92;
  c.mma.block_latency = 878.4;

  c.tiny.start_us = 1.619;
  c.tiny.load = 0.2316;
  c.tiny.shared = 0.01684;
  c.tiny.patch = 1.898;
  c.tiny.step_latency = 14.53;
  c.tiny.load_latency = 347.3;
  c.tiny.block_latency = 245.1;

  c.dot.start_us = 0.713;
  c.dot.four_rows_us = 0.1186;
  c.dot.step = 529;
  c.dot.four_rows_step = 486.8;
  c.dot.step_latency = 436.5;
  c.dot.gather = 4.975;
  c.dot.gather_latency = 6.973;
  c.dot.narrow_strip = 18.17;
  c.dot.block = 363.9;
  c.dot.block_latency = 358.1;
  c.dot.shuffle_latency = 10.39;

  c.axpy.start_us = 0.4722;
  c.axpy.four_rows_us = 1.139;
  c.axpy.step = 305;
  c.axpy.four_rows_step = 419.1;
  c.axpy.step_latency = 1328;
  c.axpy.gather = 4.61;
  c.axpy.gather_latency = 0.7508;
  c.axpy.narrow_strip = 23.32;
  c.axpy.block = 642;
  c.axpy.block_latency = 768.6;
  c.axpy.shuffle_latency = 17.35;

  c.wgmma.start_us = 1.019;
  c.wgmma.late_start_us = 0.6787;
  c.wgmma.full_sm_us = 0.2099;
  c.wgmma.consumer_us = 0.02542;
  c.wgmma.multicast_us = 0.2006;
  c.wgmma.realign_us = 0.02736;
  c.wgmma.multiply = 1.068;
  c.wgmma.operand_line = 0.7048;
  c.wgmma.load_line = 1.251;
  c.wgmma.receive_line = 0.334;
  c.wgmma.odd_pitch = 0.1844;
  c.wgmma.odd_sector = 0.839;
  c.wgmma.short_line = 1.115;
  c.wgmma.odd_traffic = 0.4755;
  c.wgmma.hot_line = 7.424;
  c.wgmma.merging_groups = 11.79;
  c.wgmma.unmerged = 0.04891;
  c.wgmma.odd_unmerged = 0.7595;
  c.wgmma.second_half = 0.08254;
  c.wgmma.realign_step = 717.1;
  c.wgmma.traffic = 0.1038;
  c.wgmma.step_latency = 241.8;
  c.wgmma.load_latency = 1348;
  c.wgmma.multicast_latency = 281.7;
  c.wgmma.realign_latency = 750.1;
  c.wgmma.step_overlap = 2.615;
  c.wgmma.loop_overlap = 23.94;
  c.wgmma.memory_overlap = 2.714;
  c.wgmma.narrow_line = 5.513;
  c.wgmma.prefetched_us = 0.1705;
  c.wgmma.edge_bytes = 105.3;
  c.wgmma.crowding = 0.173;
  c.wgmma.tensor_store = 368.8;
  c.wgmma.row_copy = 1185;
  c.wgmma.general_store = 1453;
  c.wgmma.column_store = 2201;
  c.wgmma.scattered_store = 5020;
  c.wgmma.store_per_warp = 0.00427;
  c.wgmma.shared_epilogue = 0.4453;
  c.wgmma.lone_consumer = 0.9825;
  c.wgmma.job_latency = 654.1;
  c.wgmma.cluster_us = 0.08979;
  c.wgmma.later_round_us = 3.795;
  c.wgmma.cluster_slice_us = 0.05009;
  c.wgmma.cluster_pass = 688.8;
  c.wgmma.cluster_patch = 250.8;
  return c;
}

}  // namespace

const Constants& fitted_constants() {
  static constexpr Constants kFitted = fitted();
  return kFitted;
}

}  // namespace mygemm::planner
