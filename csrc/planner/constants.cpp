// `python -m benchmarks.fit` rewrites the numbers here. Keep the lines in the order of constants.h.
#include "planner/constants.h"

namespace mygemm::planner {
namespace {

constexpr Constants fitted() {
  Constants c{};

  c.memory.read_slowdown = 1;
  c.memory.write_slowdown = 1.084;
  c.memory.l2_megabytes = 12.51;
  c.memory.cached_read = 0.1485;
  c.memory.cached_write = 0.1516;
  c.memory.partial_sum_slowdown = 5.478;
  c.memory.l2_per_kilobyte = 30.32;
  c.memory.late_start_us = 0.3076;
  c.memory.overlap = 2.825;

  c.scratch.pack_us = 1.582;
  c.scratch.gather_us = 2.944;
  c.scratch.short_line_bytes = 2.527;
  c.scratch.pack_slowdown = 1.083;
  c.scratch.cached_pack = 0.5492;
  c.scratch.cluster_crowding = 0.1609;
  c.scratch.pack_crowding = 1.044;
  c.scratch.gather_slowdown = 1.084;
  c.scratch.reduce_us = 1.322;
  c.scratch.reduce_slowdown = 0.8143;
  c.scratch.reduce_us_per_slice = 0.02;

  c.naive.start_us = 1.748;
  c.naive.step = 10.82;
  c.naive.strided_step = 1.463;
  c.naive.step_latency = 104.9;
  c.naive.miss_latency = 437.7;
  c.naive.block = 464.3;

  c.tiled.start_us = 0.7654;
  c.tiled.multiply = 0.95;
  c.tiled.fragment = 0.002116;
  c.tiled.copy = 0.002147;
  c.tiled.gather = 0.02;
  c.tiled.step_latency = 794.7;
  c.tiled.ragged_latency = 242.8;
  c.tiled.gather_latency = 0.9;
  c.tiled.narrow_gather = 0.002;
  c.tiled.narrow_latency = 0.1;
  c.tiled.gather_slowdown = 0.05;
  c.tiled.across_k_latency = 150;
  c.tiled.warps_to_saturate = 4.089;
  c.tiled.store = 0.01366;
  c.tiled.odd_store = 0.2902;
  c.tiled.odd_write_slowdown = 1;
  c.tiled.edge_bytes = 27.54;
  c.tiled.store_latency = 140.5;
  c.tiled.block = 641.5;
  c.tiled.block_latency = 188.2;

  c.wmma.start_us = 2.943;
  c.wmma.multiply = 1.018;
  c.wmma.fragment = 0.008155;
  c.wmma.copy = 0.004725;
  c.wmma.gather = 0.1;
  c.wmma.step_latency = 292.1;
  c.wmma.ragged_latency = 189.5;
  c.wmma.gather_latency = 4;
  c.wmma.narrow_gather = 0.12;
  c.wmma.narrow_latency = 16;
  c.wmma.gather_slowdown = 0.05;
  c.wmma.across_k_latency = 10;
  c.wmma.warps_to_saturate = 4.853;
  c.wmma.store = 0.145;
  c.wmma.odd_store = 0.2831;
  c.wmma.odd_write_slowdown = 2.133;
  c.wmma.edge_bytes = 30.52;
  c.wmma.store_latency = 40.37;
  c.wmma.block = 100.8;
  c.wmma.block_latency = 935.8;

  c.mma.start_us = 2.542;
  c.mma.multiply = 0.95;
  c.mma.fragment = 0.0001246;
  c.mma.copy = 0.001677;
  c.mma.gather = 0.08;
  c.mma.step_latency = 132.5;
  c.mma.ragged_latency = 565.9;
  c.mma.gather_latency = 5;
  c.mma.narrow_gather = 0.15;
  c.mma.narrow_latency = 40;
  c.mma.gather_slowdown = 0.05;
  c.mma.across_k_latency = 10;
  c.mma.warps_to_saturate = 3.916;
  c.mma.store = 0.1554;
  c.mma.odd_store = 3.416;
  c.mma.odd_write_slowdown = 1;
  c.mma.edge_bytes = 33.47;
  c.mma.store_latency = 102.4;
  c.mma.block = 34.82;
  c.mma.block_latency = 191.7;

  c.mma_pieces.start_us = 1.478;
  c.mma_pieces.multiply = 1.366;
  c.mma_pieces.fragment = 0.0106;
  c.mma_pieces.copy = 0.006358;
  c.mma_pieces.gather = 0.1;
  c.mma_pieces.step_latency = 49.1;
  c.mma_pieces.ragged_latency = 20.38;
  c.mma_pieces.gather_latency = 2.4;
  c.mma_pieces.narrow_gather = 0.01;
  c.mma_pieces.narrow_latency = 1;
  c.mma_pieces.gather_slowdown = 0.05;
  c.mma_pieces.across_k_latency = 10;
  c.mma_pieces.warps_to_saturate = 3.919;
  c.mma_pieces.store = 0.187;
  c.mma_pieces.odd_store = 0.5046;
  c.mma_pieces.odd_write_slowdown = 1;
  c.mma_pieces.edge_bytes = 26.94;
  c.mma_pieces.store_latency = 63.33;
  c.mma_pieces.block = 1039;
  c.mma_pieces.block_latency = 2259;

  c.tiny.start_us = 1.683;
  c.tiny.load = 0.2036;
  c.tiny.shared = 0.006106;
  c.tiny.patch = 2.53;
  c.tiny.step_latency = 19.74;
  c.tiny.load_latency = 242;
  c.tiny.block_latency = 206.6;

  c.dot.start_us = 0.9071;
  c.dot.four_rows_us = 0.01855;
  c.dot.step = 363.9;
  c.dot.four_rows_step = 367.3;
  c.dot.step_latency = 877.9;
  c.dot.gather = 0.9;
  c.dot.gather_latency = 0.9443;
  c.dot.narrow_strip = 37.12;
  c.dot.block = 182.1;
  c.dot.output = 9.266;
  c.dot.block_latency = 237.3;
  c.dot.shuffle_latency = 4.321;

  c.axpy.start_us = 0.4703;
  c.axpy.four_rows_us = 0.6611;
  c.axpy.step = 641.4;
  c.axpy.four_rows_step = 544.7;
  c.axpy.step_latency = 890;
  c.axpy.gather = 0.45;
  c.axpy.gather_latency = 0.8228;
  c.axpy.narrow_strip = 62.51;
  c.axpy.block = 119;
  c.axpy.output = 2.828;
  c.axpy.block_latency = 1105;
  c.axpy.shuffle_latency = 34.8;

  c.outer.start_us = 0.6882;
  c.outer.load = 0.3587;
  c.outer.multiply = 1.414;
  c.outer.store = 0.1237;
  c.outer.odd_store = 0.08508;
  c.outer.odd_write_slowdown = 1;
  c.outer.edge_bytes = 89.18;
  c.outer.block = 662;
  c.outer.block_latency = 224.1;
  c.outer.load_latency = 776.5;
  c.outer.row_latency = 52.18;
  c.outer.depth_latency = 131.3;

  c.wgmma.start_us = 1.019;
  c.wgmma.late_start_us = 0.699;
  c.wgmma.full_sm_us = 0.125;
  c.wgmma.multicast_us = 0.08175;
  c.wgmma.late_multicast_us = 0.9;
  c.wgmma.first_step = 2.096;
  c.wgmma.multicast_job = 64.11;
  c.wgmma.latency_overlap = 10.71;
  c.wgmma.empty_line = 0.442;
  c.wgmma.multiply = 0.95;
  c.wgmma.operand_line = 0.6564;
  c.wgmma.load_line = 0.9959;
  c.wgmma.receive_line = 0.4176;
  c.wgmma.odd_pitch = 0.2145;
  c.wgmma.odd_sector = 0.6726;
  c.wgmma.short_line = 1.379;
  c.wgmma.odd_traffic = 0.1556;
  c.wgmma.hot_line = 2.702;
  c.wgmma.request_bytes = 132.7;
  c.wgmma.merging_groups = 11.26;
  c.wgmma.unmerged = 0.009704;
  c.wgmma.odd_unmerged = 2.471;
  c.wgmma.second_half = 0.2523;
  c.wgmma.realign_step = 646.8;
  c.wgmma.step_latency = 192;
  c.wgmma.load_latency = 1608;
  c.wgmma.multicast_latency = 254.1;
  c.wgmma.realign_latency = 682.9;
  c.wgmma.realign_delay = 289.3;
  c.wgmma.realign_behind_pack_us = 0.5726;
  c.wgmma.step_overlap = 1.966;
  c.wgmma.memory_overlap = 3.026;
  c.wgmma.narrow_line = 3.438;
  c.wgmma.narrow_request = 15.23;
  c.wgmma.multicast_request = 0.0197;
  c.wgmma.idle_sms = 0.0971;
  c.wgmma.slice_streams = 0.0007996;
  c.wgmma.megabytes_in_flight = 0.03114;
  c.wgmma.edge_bytes = 105.4;
  c.wgmma.crowding = 0.4406;
  c.wgmma.tensor_store = 348.8;
  c.wgmma.row_copy = 991.1;
  c.wgmma.shared_store = 0.3573;
  c.wgmma.ping_pong_store = 1.762;
  c.wgmma.cut_line_bytes = 145.7;
  c.wgmma.general_store = 1050;
  c.wgmma.column_store = 1751;
  c.wgmma.scattered_store = 5477;
  c.wgmma.bias = 80;
  c.wgmma.whole_c = 700;
  c.wgmma.activation = 600;
  c.wgmma.shared_epilogue = 0.5921;
  c.wgmma.job_latency = 418.6;
  c.wgmma.later_round_us = 3.671;
  c.wgmma.cluster_barrier = 587.1;
  c.wgmma.cluster_square = 38.26;
  c.wgmma.cluster_send = 157.9;
  c.wgmma.cluster_pass = 206.1;
  c.wgmma.corner_us = 0.5;

  c.pieces.start_us = 1.573;
  c.pieces.late_start_us = 0.5777;
  c.pieces.multicast_us = 0.0777;
  c.pieces.multiply = 1.225;
  c.pieces.tf32_multiply = 1.069;
  c.pieces.fed_multiply = 0.9055;
  c.pieces.int8_multiply = 0.7694;
  c.pieces.fp8_multiply = 0.8203;
  c.pieces.loaded_kilobyte = 1.403;
  c.pieces.odd_pitch = 0.9242;
  c.pieces.stage_latency = 175.5;
  c.pieces.short_sum_latency = 0.08456;
  c.pieces.load_latency = 1251;
  c.pieces.job_latency = 1432;
  c.pieces.word_column = 15.54;
  c.pieces.skewed_column = 13.18;
  c.pieces.narrow_column = 14.85;
  c.pieces.l2_traffic = 0.9083;
  c.pieces.read_slowdown = 1.015;
  c.pieces.second_half = 0.6353;
  c.pieces.write_slowdown = 1.286;
  c.pieces.overlap = 3.744;
  c.pieces.kernel_us = 0.9106;
  c.pieces.split_slowdown = 0.992;
  c.pieces.bytes_slowdown = 1.41;
  c.pieces.recast_slowdown = 1.457;
  c.pieces.finish_slowdown = 1.439;
  c.pieces.transposed_finish = 16.86;
  return c;
}

}  // namespace

const Constants& fitted_constants() {
  static constexpr Constants kFitted = fitted();
  return kFitted;
}

}  // namespace mygemm::planner
