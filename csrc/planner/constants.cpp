// `python -m benchmarks.fit` rewrites the numbers here. Keep the lines in the order of constants.h.
#include "planner/constants.h"

namespace mygemm::planner {
namespace {

constexpr Constants fitted() {
  Constants c{};

  c.memory.read_slowdown = 1;
  c.memory.write_slowdown = 1.029;
  c.memory.l2_megabytes = 29.19;
  c.memory.cached_read = 0.165;
  c.memory.cached_write = 0.8277;
  c.memory.partial_sum_slowdown = 2.997;
  c.memory.l2_per_kilobyte = 12.74;
  c.memory.late_start_us = 0.1856;
  c.memory.overlap = 1.963;

  c.scratch.pack_us = 1.601;
  c.scratch.gather_us = 2.899;
  c.scratch.short_line_bytes = 2.358;
  c.scratch.pack_slowdown = 1.182;
  c.scratch.cached_pack = 0.2945;
  c.scratch.cluster_crowding = 0.288;
  c.scratch.pack_crowding = 0.5219;
  c.scratch.gather_slowdown = 1.108;
  c.scratch.reduce_us = 1.434;
  c.scratch.reduce_slowdown = 1.257;
  c.scratch.reduce_us_per_slice = 0.01238;

  c.naive.start_us = 1.643;
  c.naive.step = 7.142;
  c.naive.strided_step = 2.759;
  c.naive.step_latency = 124.6;
  c.naive.miss_latency = 520.3;
  c.naive.block = 443.3;

  c.tiled.start_us = 0.5205;
  c.tiled.multiply = 0.95;
  c.tiled.fragment = 0.002762;
  c.tiled.copy = 0.01191;
  c.tiled.gather = 0.07469;
  c.tiled.step_latency = 504.7;
  c.tiled.ragged_latency = 43.89;
  c.tiled.gather_latency = 0.6829;
  c.tiled.narrow_gather = 0.001953;
  c.tiled.narrow_latency = 0.09914;
  c.tiled.gather_slowdown = 0.08504;
  c.tiled.mn_major_latency = 17.86;
  c.tiled.warps_to_saturate = 2.809;
  c.tiled.store = 0.01692;
  c.tiled.unaligned_store = 0.06612;
  c.tiled.unaligned_write_slowdown = 1.298;
  c.tiled.edge_bytes = 14.55;
  c.tiled.store_latency = 101.5;
  c.tiled.block = 428.9;
  c.tiled.block_latency = 113.1;

  c.wmma.start_us = 2.408;
  c.wmma.multiply = 0.95;
  c.wmma.fragment = 0.007029;
  c.wmma.copy = 0.004515;
  c.wmma.gather = 0.09089;
  c.wmma.step_latency = 277.8;
  c.wmma.ragged_latency = 184.1;
  c.wmma.gather_latency = 3.956;
  c.wmma.narrow_gather = 0.1214;
  c.wmma.narrow_latency = 16.1;
  c.wmma.gather_slowdown = 0.04982;
  c.wmma.mn_major_latency = 9.988;
  c.wmma.warps_to_saturate = 4.111;
  c.wmma.store = 0.1291;
  c.wmma.unaligned_store = 0.2938;
  c.wmma.unaligned_write_slowdown = 2.163;
  c.wmma.edge_bytes = 30.54;
  c.wmma.store_latency = 36.9;
  c.wmma.block = 100.5;
  c.wmma.block_latency = 920;

  c.mma.start_us = 0.8777;
  c.mma.multiply = 1.235;
  c.mma.fragment = 0.000122;
  c.mma.copy = 0.00111;
  c.mma.gather = 0.107;
  c.mma.step_latency = 340.4;
  c.mma.ragged_latency = 342;
  c.mma.gather_latency = 5.458;
  c.mma.narrow_gather = 0.07065;
  c.mma.narrow_latency = 35.66;
  c.mma.gather_slowdown = 0.03097;
  c.mma.mn_major_latency = 13.55;
  c.mma.warps_to_saturate = 3.916;
  c.mma.store = 0.2405;
  c.mma.unaligned_store = 0.4027;
  c.mma.unaligned_write_slowdown = 1.572;
  c.mma.edge_bytes = 37.09;
  c.mma.store_latency = 117.1;
  c.mma.block = 24.21;
  c.mma.block_latency = 106.1;

  c.mma_fp32.start_us = 0.6824;
  c.mma_fp32.multiply = 0.95;
  c.mma_fp32.fragment = 0.001366;
  c.mma_fp32.copy = 0.03188;
  c.mma_fp32.gather = 0.04658;
  c.mma_fp32.step_latency = 25.05;
  c.mma_fp32.ragged_latency = 21.79;
  c.mma_fp32.gather_latency = 3.824;
  c.mma_fp32.narrow_gather = 0.01;
  c.mma_fp32.narrow_latency = 1;
  c.mma_fp32.gather_slowdown = 0.07581;
  c.mma_fp32.mn_major_latency = 9.231;
  c.mma_fp32.warps_to_saturate = 3.919;
  c.mma_fp32.store = 0.03117;
  c.mma_fp32.unaligned_store = 0.3504;
  c.mma_fp32.unaligned_write_slowdown = 1.008;
  c.mma_fp32.edge_bytes = 27.75;
  c.mma_fp32.store_latency = 214.5;
  c.mma_fp32.block = 835.6;
  c.mma_fp32.block_latency = 1385;

  c.tiny.start_us = 1.342;
  c.tiny.load = 0.385;
  c.tiny.shared = 0.003831;
  c.tiny.patch = 1.13;
  c.tiny.step_latency = 39.37;
  c.tiny.load_latency = 452.5;
  c.tiny.block_latency = 590.2;

  c.dot.start_us = 0.7281;
  c.dot.four_rows_us = 0.01248;
  c.dot.step = 378.5;
  c.dot.four_rows_step = 546.4;
  c.dot.step_latency = 1114;
  c.dot.gather = 0.5246;
  c.dot.gather_latency = 1.116;
  c.dot.narrow_strip = 40.07;
  c.dot.block = 190.2;
  c.dot.output = 4.373;
  c.dot.block_latency = 353.1;
  c.dot.shuffle_latency = 2.884;

  c.axpy.start_us = 0.1372;
  c.axpy.four_rows_us = 0.5018;
  c.axpy.step = 208;
  c.axpy.four_rows_step = 172.1;
  c.axpy.step_latency = 1095;
  c.axpy.gather = 1.232;
  c.axpy.gather_latency = 0.6573;
  c.axpy.narrow_strip = 53.66;
  c.axpy.block = 439.1;
  c.axpy.output = 2.047;
  c.axpy.block_latency = 2154;
  c.axpy.shuffle_latency = 22.67;

  c.outer.start_us = 0.8092;
  c.outer.load = 0.1907;
  c.outer.multiply = 1.47;
  c.outer.store = 0.1001;
  c.outer.unaligned_store = 0.01197;
  c.outer.unaligned_write_slowdown = 1.369;
  c.outer.edge_bytes = 46.93;
  c.outer.block = 455;
  c.outer.block_latency = 216.9;
  c.outer.load_latency = 482.9;
  c.outer.row_latency = 12.24;
  c.outer.depth_latency = 46.77;

  c.mma_outer.start_us = 0.807;
  c.mma_outer.load = 0.04291;
  c.mma_outer.k_major_load = 0.03522;
  c.mma_outer.strip = 433.2;
  c.mma_outer.store = 0.02909;
  c.mma_outer.general_store = 0.2;
  c.mma_outer.unaligned_write_slowdown = 1;
  c.mma_outer.block = 32.45;
  c.mma_outer.block_latency = 239.6;
  c.mma_outer.depth_latency = 3.412;
  c.mma_outer.strip_latency = 1029;

  c.wgmma.start_us = 0.6346;
  c.wgmma.late_start_us = 0.3198;
  c.wgmma.full_sm_us = 0.09752;
  c.wgmma.multicast_us = 0.03965;
  c.wgmma.late_multicast_us = 0.9;
  c.wgmma.first_step = 1.006;
  c.wgmma.multicast_job = 38.79;
  c.wgmma.latency_overlap = 57.61;
  c.wgmma.empty_line = 0.5887;
  c.wgmma.multiply = 0.9838;
  c.wgmma.shared_multiply = 0.07583;
  c.wgmma.operand_line = 0.2945;
  c.wgmma.load_line = 1.145;
  c.wgmma.receive_line = 0.1317;
  c.wgmma.unaligned_pitch = 0.2701;
  c.wgmma.unaligned_sector = 0.7489;
  c.wgmma.short_line = 1.271;
  c.wgmma.unaligned_traffic = 0.07803;
  c.wgmma.hot_line = 1.929;
  c.wgmma.request_bytes = 304.7;
  c.wgmma.merging_groups = 11.64;
  c.wgmma.unmerged = 0.00792;
  c.wgmma.unaligned_unmerged = 2.621;
  c.wgmma.second_half = 0.2022;
  c.wgmma.realign_step = 574.4;
  c.wgmma.step_latency = 153.2;
  c.wgmma.load_latency = 1360;
  c.wgmma.multicast_latency = 429.6;
  c.wgmma.realign_latency = 957.5;
  c.wgmma.realign_delay = 288.5;
  c.wgmma.realign_behind_pack_us = 0.3971;
  c.wgmma.step_overlap = 1.682;
  c.wgmma.memory_overlap = 2.784;
  c.wgmma.narrow_line = 3.175;
  c.wgmma.straddling_line = 18.79;
  c.wgmma.narrow_request = 3.159;
  c.wgmma.multicast_request = 0.005393;
  c.wgmma.idle_sms = 0.1577;
  c.wgmma.uneven_sms = 0.0662;
  c.wgmma.slice_streams = 0.0001989;
  c.wgmma.megabytes_in_flight = 0.08547;
  c.wgmma.edge_bytes = 357.4;
  c.wgmma.unaligned_column_writes = 0.5155;
  c.wgmma.crowding = 0.1387;
  c.wgmma.tensor_store = 141.7;
  c.wgmma.transposed_store = 37.89;
  c.wgmma.row_copy = 810;
  c.wgmma.shared_store = 0.2616;
  c.wgmma.neighbour_store = 0.3548;
  c.wgmma.ping_pong_store = 1.956;
  c.wgmma.cut_line_bytes = 129.6;
  c.wgmma.general_store = 612.7;
  c.wgmma.column_store = 987.9;
  c.wgmma.scattered_store = 5006;
  c.wgmma.bias = 80;
  c.wgmma.whole_c = 700;
  c.wgmma.activation = 600;
  c.wgmma.shared_epilogue = 0.3597;
  c.wgmma.job_latency = 1445;
  c.wgmma.later_wave_us = 3.289;
  c.wgmma.cluster_barrier = 208.2;
  c.wgmma.cluster_square = 23.21;
  c.wgmma.cluster_send = 219.3;
  c.wgmma.cluster_pass = 142.5;
  c.wgmma.last_wave = 1.496;
  c.wgmma.tail_us = 0.8312;

  c.formats.start_us = 0.4435;
  c.formats.late_start_us = 0.4421;
  c.formats.multicast_us = 0.04233;
  c.formats.multiply = 1.237;
  c.formats.tf32_multiply = 0.9176;
  c.formats.fed_multiply = 0.8222;
  c.formats.int8_multiply = 0.8834;
  c.formats.fp8_multiply = 0.9622;
  c.formats.direct_ping_pong = 1.17;
  c.formats.promoted_ping_pong = 0.9962;
  c.formats.loaded_kilobyte = 1.821;
  c.formats.unaligned_pitch = 0.5238;
  c.formats.stage_latency = 91.24;
  c.formats.short_sum_latency = 0.09877;
  c.formats.load_latency = 884.9;
  c.formats.job_latency = 2238;
  c.formats.word_column = 15.47;
  c.formats.skewed_column = 21.86;
  c.formats.narrow_column = 13.16;
  c.formats.scattered_column = 33.17;
  c.formats.lone_epilogue = 1.622;
  c.formats.cluster_sum = 0.9194;
  c.formats.l2_traffic = 2.303;
  c.formats.read_slowdown = 1.012;
  c.formats.second_half = 0.3112;
  c.formats.write_slowdown = 1.287;
  c.formats.overlap = 2.509;
  c.formats.kernel_us = 1.347;
  c.formats.split_slowdown = 0.8038;
  c.formats.bytes_slowdown = 1.513;
  c.formats.convert_slowdown = 1.527;
  c.formats.finish_slowdown = 1.399;
  c.formats.transposed_finish = 17.35;
  return c;
}

}  // namespace

const Constants& fitted_constants() {
  static constexpr Constants kFitted = fitted();
  return kFitted;
}

}  // namespace mygemm::planner
