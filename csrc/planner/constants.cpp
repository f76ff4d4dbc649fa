// `python -m benchmarks.fit` rewrites the numbers here. Keep the lines in the order of constants.h.
#include "planner/constants.h"

namespace mygemm::planner {
namespace {

constexpr Constants fitted() {
  Constants c{};

  c.memory.read_slowdown = 1.033;
  c.memory.write_slowdown = 1.262;
  c.memory.partial_sum_slowdown = 0.6431;
  c.memory.l2_per_kilobyte = 19.07;
  c.memory.overlap = 3.214;

  c.scratch.pack_us = 2.48;
  c.scratch.pack_slowdown = 0.9955;
  c.scratch.gather_slowdown = 2.794;
  c.scratch.reduce_us = 2.06;
  c.scratch.reduce_slowdown = 0.9338;
  c.scratch.reduce_us_per_slice = 0.03902;

  c.naive.start_us = 1.725;
  c.naive.step = 22;
  c.naive.strided_step = 4.064;
  c.naive.step_latency = 87.06;
  c.naive.miss_latency = 272.9;
  c.naive.block = 210.6;

  c.tiled.start_us = 1.478;
  c.tiled.multiply = 0.8781;
  c.tiled.fragment = 0.006847;
  c.tiled.copy = 0.004973;
  c.tiled.gather = 0.1521;
  c.tiled.step_latency = 276.4;
  c.tiled.gather_latency = 18.03;
  c.tiled.warps_to_saturate = 5.399;
  c.tiled.store = 0.1122;
  c.tiled.odd_store = 0.1999;
  c.tiled.store_latency = 22.05;
  c.tiled.block_latency = 765.8;

  c.wmma.start_us = 2.008;
  c.wmma.multiply = 0.9937;
  c.wmma.fragment = 0.009949;
  c.wmma.copy = 0.004994;
  c.wmma.gather = 0.2009;
  c.wmma.step_latency = 299.3;
  c.wmma.gather_latency = 20.05;
  c.wmma.warps_to_saturate = 4.979;
  c.wmma.store = 0.105;
  c.wmma.odd_store = 0.2013;
  c.wmma.store_latency = 22.17;
  c.wmma.block_latency = 824.3;

  c.mma.start_us = 1.957;
  c.mma.multiply = 0.8341;
  c.mma.fragment = 0.00811;
  c.mma.copy = 0.004737;
  c.mma.gather = 0.2022;
  c.mma.step_latency = 279.3;
  c.mma.gather_latency = 19.54;
  c.mma.warps_to_saturate = 4.423;
  c.mma.store = 0.1135;
  c.mma.odd_store = 0.2142;
  c.mma.store_latency = 24.56;
  c.mma.block_latency = 871.6;

  c.tiny.start_us = 1.384;
  c.tiny.load = 0.3003;
  c.tiny.shared = 0.04392;
  c.tiny.patch = 0.4888;
  c.tiny.step_latency = 8.515;
  c.tiny.block_latency = 1271;

  c.dot.start_us = 1.089;
  c.dot.four_rows_us = 0.3232;
  c.dot.step = 98.03;
  c.dot.four_rows_step = 337.1;
  c.dot.step_latency = 599.5;
  c.dot.gather = 3.424;
  c.dot.gather_latency = 3.145;
  c.dot.narrow_strip = 10.16;
  c.dot.block = 241.3;
  c.dot.block_latency = 516.1;
  c.dot.shuffle_latency = 10.26;

  c.axpy.start_us = 1.144;
  c.axpy.four_rows_us = 0.5586;
  c.axpy.step = 100.4;
  c.axpy.four_rows_step = 575.1;
  c.axpy.step_latency = 458.6;
  c.axpy.gather = 4.538;
  c.axpy.gather_latency = 1.714;
  c.axpy.narrow_strip = 11.12;
  c.axpy.block = 261.8;
  c.axpy.block_latency = 523.4;
  c.axpy.shuffle_latency = 17.05;

  c.wgmma.start_us = 1.573;
  c.wgmma.late_start_us = 0.3264;
  c.wgmma.multicast_us = 0.1343;
  c.wgmma.realign_us = 0.4045;
  c.wgmma.multiply = 0.9382;
  c.wgmma.operand_line = 1.082;
  c.wgmma.load_line = 1.638;
  c.wgmma.odd_pitch = 0.3895;
  c.wgmma.hot_line = 4.26;
  c.wgmma.realign_step = 587.3;
  c.wgmma.traffic = 0.1159;
  c.wgmma.step_latency = 214.7;
  c.wgmma.load_latency = 1279;
  c.wgmma.crowding = 0.2312;
  c.wgmma.tensor_store = 216.8;
  c.wgmma.row_copy = 879.3;
  c.wgmma.general_store = 800;
  c.wgmma.column_store = 1200;
  c.wgmma.scattered_store = 2103;
  c.wgmma.store_per_warp = 0.04483;
  c.wgmma.job_latency = 628.9;
  c.wgmma.cluster_us = 0.7477;
  c.wgmma.cluster_slice_us = 0.04524;
  c.wgmma.cluster_pass = 712.2;
  c.wgmma.cluster_patch = 141.5;
  return c;
}

}  // namespace

const Constants& fitted_constants() {
  static constexpr Constants kFitted = fitted();
  return kFitted;
}

}  // namespace mygemm::planner
