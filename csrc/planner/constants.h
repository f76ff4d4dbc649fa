// What the cost model learns from measurements. Times are SM cycles unless a name says otherwise.
//
// Every member is a positive double, so that the fit can treat Constants as an array.
#pragma once

namespace mygemm::planner {

struct MemoryConstants {
  double read_slowdown;  ///< Over the data sheet's bandwidth.
  double write_slowdown;
  double l2_megabytes;  ///< What stays in L2 from one kernel to the next.
  double cached_read;   ///< The two above, for data that does.
  double cached_write;
  double partial_sum_slowdown;  ///< They mostly stay in L2.
  double l2_per_kilobyte;       ///< Read by one SM while all others read too.
  double late_start_us;         ///< If a grid leaves no room for the next to start beside it.
  double overlap;               ///< The norm that joins limits; the higher, the nearer to max.
};

struct ScratchConstants {
  double pack_us;
  double gather_us;
  double short_line_bytes;  ///< What each line costs beyond its own.
  double pack_slowdown;
  double cached_pack;       ///< Writing a copy that stays in L2, over reading its source.
  double cluster_crowding;  ///< More, for blocks in clusters.
  double pack_crowding;     ///< As WgmmaConstants::crowding, behind a pack.
  double gather_slowdown;
  double reduce_us;
  double reduce_slowdown;
  double reduce_us_per_slice;
};

/// tiled, wmma, mma and mma_fp32.
struct TileConstants {
  double start_us;
  double multiply;  ///< Over the unit's rate.
  double fragment;  ///< A byte from shared memory to registers.
  double copy;      ///< A byte from global to shared memory.
  double gather;    ///< An element of an operand that cannot be loaded in vectors.
  double step_latency;
  double ragged_latency;  ///< More, in a tile that hangs over an edge.
  double gather_latency;  ///< For each element that a thread gathers.
  double narrow_gather;   ///< What an element adds to these two if it cannot be copied in a word.
  double narrow_latency;
  double gather_slowdown;   ///< More memory time, over the usual.
  double mn_major_latency;  ///< For each operand whose every step is new cache lines.
  double warps_to_saturate;
  double store;  ///< An output.
  double unaligned_store;
  double unaligned_write_slowdown;  ///< In memory.
  double edge_bytes;                ///< What the ends of such a row of a tile add.
  double store_latency;             ///< For each of a thread's outputs.
  double block;                     ///< What starting a block takes of its SM.
  double block_latency;
};

struct NaiveConstants {
  double start_us;
  double step;          ///< A block's, for one k.
  double strided_step;  ///< For each further cache line that a warp's load touches.
  double step_latency;
  double miss_latency;  ///< For each new cache line that a thread walks into.
  double block;
};

struct TinyConstants {
  double start_us;
  double load;    ///< By one thread.
  double shared;  ///< Likewise.
  double patch;
  double step_latency;  ///< For each of a thread's loads from shared memory.
  double load_latency;  ///< For each round of loads.
  double block_latency;
};

/// One for each form.
struct GemvConstants {
  double start_us;
  double four_rows_us;
  double step;
  double four_rows_step;
  double step_latency;
  double gather;  ///< Over a vector load, for each further element that is loaded alone.
  double gather_latency;
  double narrow_strip;  ///< Bytes that each row of a strip costs beyond its own.
  double block;
  double output;  ///< Each of a block's.
  double block_latency;
  double shuffle_latency;  ///< For each shuffle that adds up the lanes.
};

struct OuterConstants {
  double start_us;
  double load;      ///< An element of A or B.
  double multiply;  ///< Over the unit's rate.
  double store;     ///< A thread's four outputs.
  double unaligned_store;
  double unaligned_write_slowdown;  ///< In memory.
  double edge_bytes;                ///< What the ends of such a row of a tile add.
  double block;
  double block_latency;
  double load_latency;  ///< For each round of lines.
  double row_latency;
  double depth_latency;  ///< For each k of the variant's depth, used or not.
};

struct MmaOuterConstants {
  double start_us;
  double load;          ///< An element of A or B,
  double k_major_load;  ///< and what it adds if its line is K-major.
  double strip;
  double store;                     ///< An output.
  double general_store;             ///< Set by hand, since the sweeps have no epilogue.
  double unaligned_write_slowdown;  ///< In memory.
  double block;                     ///< For each k of the variant's depth, used or not.
  double block_latency;
  double depth_latency;  ///< Likewise.
  double strip_latency;
};

struct WgmmaConstants {
  double start_us;
  double late_start_us;  ///< If the block cannot start beside the previous kernel's.
  double full_sm_us;     ///< A block that takes all of shared memory.
  double multicast_us;
  double late_multicast_us;  ///< A pair that cannot start early waits for two SMs.
  double first_step;         ///< Cycles for each 128 bytes of the first stage.
  double multicast_job;      ///< A pair of blocks waits for the slower at each new tile.
  double latency_overlap;    ///< The norm that joins latency with throughput.
  double empty_line;         ///< A line past the end of K, over a real one.
  double multiply;
  double shared_multiply;     ///< More, if several consumers contend for the Tensor Cores.
  double operand_line;        ///< 128 bytes that wgmma reads from shared memory.
  double load_line;           ///< A line of a box, issued by TMA.
  double receive_line;        ///< A line that arrives, whichever block asked for it.
  double unaligned_pitch;     ///< Extra requests when lines straddle cache lines.
  double unaligned_sector;    ///< And more when they straddle its 32-byte sectors.
  double short_line;          ///< And when TMA fills the end of each with zeros.
  double unaligned_traffic;   ///< The effect of these on L2, over that on TMA.
  double hot_line;            ///< A request for a cache line that every block asks for.
  double request_bytes;       ///< The least that a request costs L2, however short its line.
  double merging_groups;      ///< Groups of SMs, within which requests for one line can merge.
  double unmerged;            ///< The share of such requests that come too far apart to.
  double unaligned_unmerged;  ///< More, for each extra request of an unaligned line.
  double second_half;  ///< Memory time, over the usual, of bytes that both halves of L2 need.
  double realign_step;
  double step_latency;
  double load_latency;       ///< Shared among the stages in flight.
  double multicast_latency;  ///< More, from waiting for the other block too.
  double realign_latency;
  double realign_delay;           ///< What realigning adds to load_latency.
  double realign_behind_pack_us;  ///< Only A's first loads are then left to wait for memory.
  double step_overlap;            ///< As MemoryConstants::overlap, within a step
  double memory_overlap;          ///< and between the SMs and memory.
  double narrow_line;             ///< Bytes that each line from memory costs beyond its own.
  double straddling_line;         ///< More, if it starts inside a cache line.
  double narrow_request;          ///< And what it costs L2.
  double multicast_request;       ///< What a multicast load costs beyond half of two plain ones.
  double idle_sms;       ///< Memory time, over the usual, for the share of SMs with no block.
  double uneven_sms;     ///< Or with one block, where the others have two.
  double slice_streams;  ///< And for each slice of K, which is a stream of its own.
  double
      megabytes_in_flight;  ///< With only so many requested at a time, memory runs at half speed.
  double edge_bytes;        ///< What the ends of an unaligned row of a tile cost in memory.
  double unaligned_column_writes;  ///< More memory time for a column-major D on the general route.
  double crowding;                 ///< Two blocks that could have had an SM each share one.
  // For each patch that a warp stores.
  double tensor_store;
  double transposed_store;  ///< More, for the warpgroup's two barriers.
  double row_copy;
  double shared_store;     ///< What each further warpgroup adds to these.
  double neighbour_store;  ///< And what another block on the SM does.
  double ping_pong_store;  ///< An epilogue beside the other consumer's multiplies, over one alone.
  double cut_line_bytes;   ///< What a tile's line that ends inside a cache line costs memory.
  double general_store;    ///< Of 4-byte rows in whole sectors.
  double column_store;     ///< Of unaligned columns, and of all that is left.
  double scattered_store;  ///< The general route through the common epilogue.
  double bias;             ///< These three are set from products with a C, which the sweeps lack.
  double whole_c;
  double activation;
  double shared_epilogue;  ///< The part of an epilogue that another block on the SM does not hide.
  double job_latency;
  double later_wave_us;    ///< A cluster that waited for a place starts from nothing.
  double cluster_barrier;  ///< If the inbox takes the stages.
  double cluster_square;   ///< From one SM to another.
  double cluster_send;     ///< A warp sends a square.
  double cluster_pass;     ///< A warp adds up a square.
  double last_wave;        ///< A wave of few jobs that stream from memory, over an average one.
  double tail_us;          ///< What the tail step costs beyond its launch alone.
};

/// wgmma on float32 and on 8-bit values, and the steps that prepare and finish those.
struct FormatConstants {
  double start_us;
  double late_start_us;  ///< If the block cannot start beside the previous kernel's.
  double multicast_us;
  double multiply;
  double tf32_multiply;  ///< These four are over `multiply`.
  double fed_multiply;
  double int8_multiply;
  double fp8_multiply;
  double direct_ping_pong;  ///< These two are over the same multiplies in a cooperative tile.
  double promoted_ping_pong;
  double loaded_kilobyte;  ///< Into one SM.
  double unaligned_pitch;  ///< More, when lines that are read in place straddle cache lines.
  double stage_latency;
  double short_sum_latency;  ///< For each column, if a consumer has no other to take turns with.
  double load_latency;       ///< Shared among the stages in flight.
  double job_latency;
  double word_column;       ///< Storing a column of a tile in 4-byte results,
  double skewed_column;     ///< what rows that start anywhere add,
  double narrow_column;     ///< or in 16-bit ones.
  double scattered_column;  ///< What storing them one by one adds.
  double lone_epilogue;     ///< That of a ping-pong consumer, over a cooperative tile's.
  double cluster_sum;       ///< Over that of 16-bit operands.
  double l2_traffic;        ///< The share of the blocks' loads that L2 has to serve.
  double read_slowdown;
  double second_half;  ///< As in WgmmaConstants.
  double write_slowdown;
  double overlap;
  double kernel_us;  ///< For each kernel before or after the product.
  double split_slowdown;
  double bytes_slowdown;
  double convert_slowdown;
  double finish_slowdown;    ///< The reduce kernel, with only one slice.
  double transposed_finish;  ///< What writing a column-major D adds to it.
};

struct Constants {
  MemoryConstants memory;
  ScratchConstants scratch;
  NaiveConstants naive;
  TileConstants tiled;
  TileConstants wmma;
  TileConstants mma;
  TileConstants mma_fp32;
  TinyConstants tiny;
  GemvConstants dot;
  GemvConstants axpy;
  OuterConstants outer;
  MmaOuterConstants mma_outer;
  WgmmaConstants wgmma;
  FormatConstants formats;
};

/// Fitted on an H100. Other GPUs use them with their own SM count, clock, bandwidth and rates.
const Constants& fitted_constants();

}  // namespace mygemm::planner
