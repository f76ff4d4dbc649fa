// What the cost model learns from measurements. Times are SM cycles unless a name says otherwise,
// and a slowdown is a time over the one that the data sheet's rate gives.
//
// The values here are first guesses, from which the fit starts. Every member is a positive double,
// so that the fit can treat Constants as an array.
#pragma once

namespace mygemm::planner {

struct MemoryConstants {
  double read_slowdown = 1.1;
  double write_slowdown = 1.1;
  double l2_megabytes = 25;     ///< What stays in L2 from one kernel to the next.
  double cached_read = 0.3;     ///< The slowdown of such data,
  double cached_write = 0.7;    ///< and of writing it.
  double l2_kilobyte = 25;      ///< Read by one SM while all others read too.
  double line_end_bytes = 100;  ///< What a run of D costs more if it straddles sectors.
  /// Under lasting load the GPU is at its power limit, and each 128 bytes that an SM loads slow its
  /// clock. The timings are too brief to show that, so the fit leaves this value alone.
  double throttled_line = 0.35;
};

/// The kernels before and after a product.
struct StepConstants {
  double launch_us = 1.4;
  double pack_slowdown = 1.1;
  double transpose_slowdown = 1.3;  ///< Of a pack that has to gather.
  double split_slowdown = 0.9;
  double convert_slowdown = 1.5;  ///< To another float, or to bytes.
  double reduce_us = 1.4;
  double reduce_slowdown = 1.2;
  double slice_us = 0.012;
  double column_slowdown = 15;  ///< Of reducing into a column-major D of wide elements.
};

/// Shared by the kernels that run a grid of equal blocks, which are all but wgmma.
struct GridConstants {
  double shared_line = 0.5;    ///< 128 bytes from shared memory to registers.
  double unaligned_store = 2;  ///< Over an aligned one.
  double warp_start = 30;      ///< What each warp of a block takes of its SM, to start and to end.
  double block_latency = 1200;
  double warps_to_saturate = 4;
  double in_step = 0.5;        ///< The share of the overlap that a single wave loses.
  double gather_latency = 10;  ///< For each element that a thread loads alone.
};

/// One for each of those.
struct KernelConstants {
  double start_us = 1.3;
  double multiply_slowdown = 1.2;
  double load = 2;    ///< 128 bytes in vectors.
  double gather = 4;  ///< 32 elements that are loaded alone.
  double store = 3;   ///< 32 outputs.
  double turn = 500;  ///< The latency of one turn of its loop over K.
};

struct WgmmaConstants {
  double start_us = 1.8;
  double cluster_us = 0.2;
  double multicast_us = 0.4;
  double later_wave_us = 3;  ///< A cluster that waited for a place starts from nothing.
  double tail_us = 0.5;      ///< What a tail's launch adds, beside its tiles.

  // A step.
  double multiply_slowdown = 1.05;
  double split_slowdown = 1.2;  ///< These five are over the last.
  double tf32_slowdown = 1.1;
  double int8_slowdown = 1.05;
  double fp8_slowdown = 1.15;
  double cooperative_slowdown = 1.05;  ///< Of consumers that contend for the Tensor Cores.
  double operand_line = 0.3;           ///< 128 bytes that wgmma reads from shared memory.
  double load_line = 1.2;              ///< A line of a box that TMA loads.
  double straddling_line = 0.3;        ///< More, if it does not start a cache line,
  double straddling_sector = 0.7;      ///< or even a sector.
  double short_line = 1.2;             ///< More, if TMA fills its end with zeros.
  double realign_step = 570;
  double step_latency = 150;
  double promotion_latency = 200;    ///< Of a consumer that has no other to take turns with.
  double load_latency = 1400;        ///< Shared among the stages in flight.
  double multicast_slowdown = 1.02;  ///< Each block of a pair waits for the slower.
  double multicast_latency = 400;    ///< More, from waiting for the other block too.
  double realign_latency = 950;

  // Memory.
  double l2_traffic = 1.5;  ///< What a request of TMA's costs L2, over a plain load of a line.
  double merged = 0.5;      ///< Requests that ride along with one for the same line,
  double merged_multicast = 0.2;     ///< and with a multicast one.
  double second_half = 0.2;          ///< More time for the bytes that both halves of L2 need.
  double megabytes_in_flight = 0.1;  ///< With only so many requested, memory runs at half speed.
  double idle_sms = 0.15;            ///< More time, for the share of SMs with no block.

  // The epilogue. A patch is what a warp stores at a time.
  double job_latency = 1000;
  double tma_patch = 180;
  double transposed_patch = 220;
  double copied_patch = 800;
  double word_patch = 600;
  double scattered_patch = 2000;
  double shared_store = 0.3;     ///< What each further warpgroup adds to these.
  double ping_pong_store = 1.9;  ///< One beside the other consumer's multiplies, over one alone.
  double unhidden_store = 0.4;   ///< The part that another block on the SM does not hide.
  double cluster_square = 23;    ///< From one SM to another.
  double cluster_send = 200;     ///< A warp sends a square.
  double cluster_pass = 300;     ///< A warp adds up a square and stores it.
};

struct Constants {
  MemoryConstants memory;
  StepConstants steps;
  GridConstants grid;
  KernelConstants naive;
  KernelConstants tiled;
  KernelConstants tiny;
  KernelConstants gemv;
  KernelConstants outer;
  KernelConstants wmma;
  KernelConstants mma;
  KernelConstants mma_fp32;
  KernelConstants mma_outer;
  KernelConstants mma_direct;
  WgmmaConstants wgmma;
};

/// Fitted on the H100 and the H200. Other GPUs use them with their own SM count, clock, bandwidth
/// and rates.
inline constexpr Constants kFitted = [] {
  Constants c;
#include "planner/data/h100/constants.inc"
  return c;
}();

}  // namespace mygemm::planner
