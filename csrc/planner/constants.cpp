// `python -m benchmarks.fit` rewrites the numbers here. Keep the lines in the order of constants.h.
#include "planner/constants.h"

namespace mygemm::planner {
namespace {

constexpr Constants fitted() {
  Constants c{};

  c.memory.read_slowdown = 1;
  c.memory.write_slowdown = 1.149;
  c.memory.partial_sum_slowdown = 2.046;
  c.memory.l2_per_kilobyte = 31.81;
  c.memory.late_start_us = 0.3197;
  c.memory.overlap = 3.147;

  c.scratch.pack_us = 1.756;
  c.scratch.gather_us = 2.061;
  c.scratch.short_line_bytes = 3.23;
  c.scratch.pack_slowdown = 1.106;
  c.scratch.pack_crowding = 0.293;
  c.scratch.gather_slowdown = 1.617;
  c.scratch.reduce_us = 1.568;
  c.scratch.reduce_slowdown = 1.716;
  c.scratch.reduce_us_per_slice = 0.03919;

  c.naive.start_us = 1.639;
  c.naive.step = 13.22;
  c.naive.strided_step = 12.2;
  c.naive.step_latency = 153.4;
  c.naive.miss_latency = 314.2;
  c.naive.block = 425.4;

  c.tiled.start_us = 0.5339;
  c.tiled.multiply = 0.95;
  c.tiled.fragment = 0.0005999;
  c.tiled.copy = 0.03617;
  c.tiled.gather = 0.1019;
  c.tiled.step_latency = 482.6;
  c.tiled.ragged_latency = 99.52;
  c.tiled.gather_latency = 1.363;
  c.tiled.warps_to_saturate = 3.968;
  c.tiled.store = 0.0184;
  c.tiled.odd_store = 0.1588;
  c.tiled.odd_write_slowdown = 1;
  c.tiled.edge_bytes = 28.52;
  c.tiled.store_latency = 164.4;
  c.tiled.block = 444.2;
  c.tiled.block_latency = 482.7;

  c.wmma.start_us = 2.702;
  c.wmma.multiply = 0.95;
  c.wmma.fragment = 0.007788;
  c.wmma.copy = 0.004662;
  c.wmma.gather = 0.2017;
  c.wmma.step_latency = 287.3;
  c.wmma.ragged_latency = 188;
  c.wmma.gather_latency = 19.95;
  c.wmma.warps_to_saturate = 4.444;
  c.wmma.store = 0.1642;
  c.wmma.odd_store = 0.1971;
  c.wmma.odd_write_slowdown = 2.065;
  c.wmma.edge_bytes = 30.47;
  c.wmma.store_latency = 37.45;
  c.wmma.block = 100.4;
  c.wmma.block_latency = 923.2;

  c.mma.start_us = 1.339;
  c.mma.multiply = 0.95;
  c.mma.fragment = 0.0001326;
  c.mma.copy = 0.00175;
  c.mma.gather = 0.2947;
  c.mma.step_latency = 88.36;
  c.mma.ragged_latency = 667.5;
  c.mma.gather_latency = 101.9;
  c.mma.warps_to_saturate = 3.916;
  c.mma.store = 0.2247;
  c.mma.odd_store = 0.7766;
  c.mma.odd_write_slowdown = 1;
  c.mma.edge_bytes = 38.92;
  c.mma.store_latency = 83.09;
  c.mma.block = 49.86;
  c.mma.block_latency = 807.5;

  c.mma_pieces.start_us = 1.481;
  c.mma_pieces.multiply = 1.178;
  c.mma_pieces.fragment = 0.01251;
  c.mma_pieces.copy = 0.01135;
  c.mma_pieces.gather = 0.1409;
  c.mma_pieces.step_latency = 81.84;
  c.mma_pieces.ragged_latency = 25.36;
  c.mma_pieces.gather_latency = 3.416;
  c.mma_pieces.warps_to_saturate = 4.113;
  c.mma_pieces.store = 0.2448;
  c.mma_pieces.odd_store = 0.4953;
  c.mma_pieces.odd_write_slowdown = 1;
  c.mma_pieces.edge_bytes = 28.01;
  c.mma_pieces.store_latency = 67.91;
  c.mma_pieces.block = 920.1;
  c.mma_pieces.block_latency = 2008;

  c.tiny.start_us = 1.715;
  c.tiny.load = 0.2154;
  c.tiny.shared = 0.01156;
  c.tiny.patch = 2.519;
  c.tiny.step_latency = 10.4;
  c.tiny.load_latency = 300.6;
  c.tiny.block_latency = 225.7;

  c.dot.start_us = 1.08;
  c.dot.four_rows_us = 0.03592;
  c.dot.step = 805.7;
  c.dot.four_rows_step = 737.5;
  c.dot.step_latency = 73.31;
  c.dot.gather = 3.414;
  c.dot.gather_latency = 4.149;
  c.dot.narrow_strip = 18.05;
  c.dot.block = 221.7;
  c.dot.output = 2.601;
  c.dot.block_latency = 255.1;
  c.dot.shuffle_latency = 6.483;

  c.axpy.start_us = 0.5962;
  c.axpy.four_rows_us = 0.4724;
  c.axpy.step = 851.3;
  c.axpy.four_rows_step = 637.4;
  c.axpy.step_latency = 757.5;
  c.axpy.gather = 3.447;
  c.axpy.gather_latency = 0.5874;
  c.axpy.narrow_strip = 42.4;
  c.axpy.block = 526.8;
  c.axpy.output = 2.128;
  c.axpy.block_latency = 1146;
  c.axpy.shuffle_latency = 33.33;

  c.outer.start_us = 0.5229;
  c.outer.load = 0.3857;
  c.outer.multiply = 1.889;
  c.outer.store = 0.05668;
  c.outer.odd_store = 0.1768;
  c.outer.odd_write_slowdown = 1;
  c.outer.edge_bytes = 58.2;
  c.outer.block = 781.1;
  c.outer.block_latency = 567;
  c.outer.load_latency = 1613;
  c.outer.row_latency = 28.34;

  c.wgmma.start_us = 1.231;
  c.wgmma.late_start_us = 0.6678;
  c.wgmma.full_sm_us = 0.2219;
  c.wgmma.multicast_us = 0.1614;
  c.wgmma.multiply = 0.9501;
  c.wgmma.operand_line = 0.3404;
  c.wgmma.load_line = 0.4534;
  c.wgmma.receive_line = 0.604;
  c.wgmma.odd_pitch = 0.2674;
  c.wgmma.odd_sector = 0.6828;
  c.wgmma.short_line = 1.57;
  c.wgmma.odd_traffic = 0.4214;
  c.wgmma.hot_line = 3.825;
  c.wgmma.request_bytes = 90.01;
  c.wgmma.merging_groups = 8.776;
  c.wgmma.unmerged = 0.01683;
  c.wgmma.odd_unmerged = 1.173;
  c.wgmma.second_half = 0.062;
  c.wgmma.realign_step = 543.6;
  c.wgmma.step_latency = 200.3;
  c.wgmma.load_latency = 1252;
  c.wgmma.multicast_latency = 315.8;
  c.wgmma.realign_latency = 980.7;
  c.wgmma.realign_delay = 1565;
  c.wgmma.step_overlap = 1.475;
  c.wgmma.memory_overlap = 2.508;
  c.wgmma.narrow_line = 2.136;
  c.wgmma.megabytes_in_flight = 0.04489;
  c.wgmma.edge_bytes = 165.2;
  c.wgmma.crowding = 0.07132;
  c.wgmma.tensor_store = 357.4;
  c.wgmma.transposed_store = 450;
  c.wgmma.row_copy = 1140;
  c.wgmma.general_store = 1185;
  c.wgmma.column_store = 2689;
  c.wgmma.scattered_store = 5692;
  c.wgmma.bias = 80;
  c.wgmma.whole_c = 700;
  c.wgmma.activation = 600;
  c.wgmma.shared_epilogue = 0.4987;
  c.wgmma.job_latency = 455.3;
  c.wgmma.cluster_us = 0.05384;
  c.wgmma.later_round_us = 3.863;
  c.wgmma.cluster_slice_us = 0.05401;
  c.wgmma.cluster_barrier = 400;
  c.wgmma.cluster_square = 55;
  c.wgmma.cluster_pass = 200;

  c.pieces.start_us = 1.082;
  c.pieces.late_start_us = 0.5046;
  c.pieces.multicast_us = 0.08828;
  c.pieces.multiply = 1.219;
  c.pieces.tf32_multiply = 1.017;
  c.pieces.fed_multiply = 0.9246;
  c.pieces.int8_multiply = 0.9336;
  c.pieces.fp8_multiply = 0.8877;
  c.pieces.loaded_kilobyte = 1.071;
  c.pieces.odd_pitch = 0.9011;
  c.pieces.stage_latency = 193.6;
  c.pieces.short_sum_latency = 0.1169;
  c.pieces.load_latency = 1225;
  c.pieces.job_latency = 1740;
  c.pieces.word_column = 16.64;
  c.pieces.skewed_column = 10.61;
  c.pieces.narrow_column = 15.13;
  c.pieces.l2_traffic = 0.8368;
  c.pieces.read_slowdown = 1.044;
  c.pieces.second_half = 0.5216;
  c.pieces.write_slowdown = 1.413;
  c.pieces.overlap = 3.831;
  c.pieces.kernel_us = 1.383;
  c.pieces.split_slowdown = 0.991;
  c.pieces.bytes_slowdown = 1.379;
  c.pieces.recast_slowdown = 1.415;
  c.pieces.finish_slowdown = 1.105;
  c.pieces.transposed_finish = 11.91;
  return c;
}

}  // namespace

const Constants& fitted_constants() {
  static constexpr Constants kFitted = fitted();
  return kFitted;
}

}  // namespace mygemm::planner
